"""Run one of the originals' commands, or a script written for them."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "script",
        metavar="SCRIPT",
        help="run, train_net, trainval_net, train_faster_rcnn_alt_opt, test_net, rpn_generate, "
        "eval_recall, reval or convert_net; or the path of an old Python or shell script",
    )
    parser.add_argument("arguments", nargs="...", metavar="FLAGS", help="--help lists them")


def run(args: argparse.Namespace) -> None:
    from roikit.legacy.commands import run_command

    run_command(args.script, args.arguments)
