"""The flags and configuration that the originals' commands share."""

import argparse
from collections.abc import Callable, Sequence

from roikit.legacy import aliases, config, edits
from roikit.legacy.checkout import Checkout, recipes, shown
from roikit.legacy.checkout.symbols import Unknown
from roikit.legacy.defaults import Flavour
from roikit.utils.console import say, warn

# The stock scripts' defaults where ours are better. Any other value is an edit.
_STOCK_DEFAULTS = {"device": "cpu", "wait": True, "method": "selective_search"}
_UNUSED_DEFAULT = "cfg_file"  # faster-rcnn.pytorch's scripts overwrite it


class Parser(argparse.ArgumentParser):
    """The flags of `command`, whose docstring is its help. `imdb` is the default of --imdb."""

    def __init__(self, command: Callable[..., None], imdb: str | None = None) -> None:
        super().__init__(prog=f"roikit legacy {command.__name__}", description=command.__doc__)
        self.script = f"tools/{command.__name__}.py"  # in a checkout
        if imdb:
            self.add_argument("--imdb", default=imdb, help="the dataset's name")
            run_help = "import the checkout's class for a dataset that is neither VOC nor COCO"
            self.add_argument("--run-imdb", action="store_true", help=run_help)

    def add_classes(self) -> None:
        classes_help = "the classes in the order of training, if no checkout lists them"
        self.add_argument("--classes", nargs="+", metavar="NAME", help=classes_help)

    def parse_or_help(self, arguments: Sequence[str]) -> argparse.Namespace:
        if not arguments:
            self.print_help()
            self.exit(1)
        return self.parse_with_edited_defaults(arguments)

    def parse_with_edited_defaults(self, arguments: Sequence[str]) -> argparse.Namespace:
        """The flags, with the defaults that the checkout's own script has for those not given."""
        checkout = Checkout.around()
        file = checkout and checkout.root / self.script
        defaults = recipes.flag_defaults(checkout.root, file) if checkout and file else {}
        for action in self._actions:
            flag = next((flag for flag in action.option_strings if flag in defaults), None)
            is_given = any(word.partition("=")[0] in action.option_strings for word in arguments)
            if not flag or is_given or action.dest == _UNUSED_DEFAULT:
                continue
            value = defaults[flag]
            is_stock = value in (None, _STOCK_DEFAULTS.get(action.dest, action.default))
            if isinstance(value, Unknown):
                warn(shown(f"{value}: the default of {flag} is not followed"))
            elif not is_stock and (value or action.default):
                action.default = str(value) if isinstance(action.default, str) else value
                action.required = False
                say(shown(f"From {file}: {flag} {value}"))
        return self.parse_args(arguments)


def network_parser(command: Callable[..., None], imdb: str) -> Parser:
    """A parser with the device and config flags of every command that runs a network."""
    parser = Parser(command, imdb)
    parser.add_argument("--gpu", "--device_id", type=int, default=0, help="used if there is one")
    parser.add_argument("--device", choices=["cpu", "gpu"], help="by default a GPU if present")
    parser.add_argument("--cfg", help="an experiment's .yml file")
    parser.add_argument("--set", nargs="...", default=[], help="KEY VALUE ..., as the last flag")
    return parser


def configure(parsed: argparse.Namespace, flavour: Flavour | None = None) -> None:
    """Set `cfg` from the flavour's defaults, then the checkout's, then --cfg, then --set.

    With no `flavour`, or with one whose commands a port shares, it is the checkout's.
    """
    checkout = Checkout.around()
    if checkout and (flavour is None or (flavour.follows_tf and checkout.flavour.follows_tf)):
        flavour = checkout.flavour
    if getattr(parsed, "run_imdb", False):
        aliases.install_for(flavour or Flavour.PY, checkout)
        aliases.allow_own_imdbs()
    else:
        edits.follow(flavour or Flavour.PY, checkout)
    if getattr(parsed, "cfg", None):
        config.cfg_from_file(parsed.cfg)
    config.cfg_from_list(getattr(parsed, "set", []))
    config.cfg.GPU_ID = getattr(parsed, "gpu", 0)


def device_of(parsed: argparse.Namespace) -> str:
    from roikit.legacy.train.session import default_device

    return "cpu" if parsed.device == "cpu" else default_device()
