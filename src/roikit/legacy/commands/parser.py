"""What the originals' command lines have in common."""

import argparse
from collections.abc import Callable, Sequence

from roikit.legacy import config
from roikit.legacy.defaults import Flavour


class Parser(argparse.ArgumentParser):
    """The flags of `command`, whose docstring is its help. `imdb` is the default of --imdb."""

    def __init__(self, command: Callable[..., None], imdb: str | None = None) -> None:
        super().__init__(prog=f"roikit legacy {command.__name__}", description=command.__doc__)
        if imdb:
            self.add_argument("--imdb", default=imdb, help="the dataset's name")

    def parse_or_help(self, arguments: Sequence[str]) -> argparse.Namespace:
        if not arguments:
            self.print_help()
            self.exit(1)
        return self.parse_args(arguments)


def network_parser(command: Callable[..., None], imdb: str) -> Parser:
    """A parser with the device and config flags of every command that runs a network."""
    parser = Parser(command, imdb)
    parser.add_argument("--gpu", "--device_id", type=int, default=0, help="used if there is one")
    parser.add_argument("--device", choices=["cpu", "gpu"], help="by default a GPU if present")
    parser.add_argument("--cfg", help="an experiment's .yml file")
    parser.add_argument("--set", nargs="...", default=[], help="KEY VALUE ..., as the last flag")
    return parser


def configure(parsed: argparse.Namespace, flavour: Flavour) -> None:
    """Set `cfg` from the flavour's defaults, then --cfg, then --set."""
    config.reset(flavour)
    if parsed.cfg:
        config.cfg_from_file(parsed.cfg)
    config.cfg_from_list(parsed.set)
    config.cfg.GPU_ID = parsed.gpu


def device_of(parsed: argparse.Namespace) -> str:
    from roikit.legacy.train.session import default_device

    return "cpu" if parsed.device == "cpu" else default_device()
