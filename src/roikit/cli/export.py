"""Write a model as one self-contained ONNX file."""

import argparse

from roikit.cli import flags
from roikit.errors import SettingsError
from roikit.utils.extras import require


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="such as model.onnx")


def run(args: argparse.Namespace) -> None:
    if not args.out.lower().endswith(".onnx"):
        raise SettingsError(f"--out must end in .onnx, unlike {args.out}")
    require("onnx", "onnx", "onnxruntime", "onnxscript")
    from roikit.inference import Detector
    from roikit.inference.onnx.export import export

    export(Detector.load(args.model, "cpu", "float32", args.classes), args.out)
    print(args.out)
