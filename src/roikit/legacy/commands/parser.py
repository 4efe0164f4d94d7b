"""What the originals' command lines have in common."""

import argparse
from collections.abc import Sequence

from roikit.legacy import config
from roikit.legacy.defaults import Flavour


class Parser(argparse.ArgumentParser):
    def __init__(self, name: str, description: str | None) -> None:
        super().__init__(prog=f"roikit legacy {name}", description=description)

    def add_imdb(self, default: str | None) -> None:
        self.add_argument("--imdb", default=default, help="the dataset's name")

    def add_config(self) -> None:
        self.add_argument("--cfg", help="an experiment's .yml file")
        self.add_argument("--set", nargs="...", default=[], help="KEY VALUE ..., as the last flag")

    def add_device(self) -> None:
        self.add_argument("--gpu", "--device_id", type=int, default=0, help="used if there is one")
        self.add_argument("--device", choices=["cpu", "gpu"], help="by default a GPU if present")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        if not arguments:
            self.print_help()
            self.exit(1)
        return self.parse_args(arguments)


def configure(parsed: argparse.Namespace, flavour: Flavour) -> None:
    """The flavour's defaults, then --cfg, then --set."""
    config.reset(flavour)
    if getattr(parsed, "cfg", None):
        config.cfg_from_file(parsed.cfg)
    config.cfg_from_list(getattr(parsed, "set", []))
    config.cfg.GPU_ID = getattr(parsed, "gpu", 0)


def device_of(parsed: argparse.Namespace) -> str:
    from roikit.legacy.train.session import gpu_or_cpu

    return "cpu" if parsed.device == "cpu" else gpu_or_cpu()


def truth(text: str) -> bool:
    """The originals read any text as true."""
    return text.lower() not in ("", "0", "false", "no")
