"""Write a model as one self-contained ONNX file."""

import argparse

from roikit.cli import flags
from roikit.errors import SettingsError
from roikit.settings.data import SourceSettings
from roikit.utils.extras import require, require_torch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_model(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="such as model.onnx")
    int8_help = "quantise, calibrating on these images; with labels, compare AP with float"
    parser.add_argument("--int8", metavar="DATA", help=int8_help)
    split_help = "to compare on; by default test, else val, else what the run held out"
    parser.add_argument("--split", help=split_help)
    flags.add_settings(parser, SourceSettings())


def run(args: argparse.Namespace) -> None:
    if not args.out.lower().endswith(".onnx"):
        raise SettingsError(f"--out must end in .onnx, unlike {args.out}")
    from roikit.utils.outputs import EXPORT, check_output

    source = flags.read_settings(args, SourceSettings())
    if args.int8 is None and (args.split or source != SourceSettings()):
        raise SettingsError("flags that describe a dataset need --int8 DATA")
    check_output(args.out, EXPORT)
    require_torch()
    require("onnx", "onnx", "onnxruntime", "onnxscript")
    from roikit.datasets import open_dataset
    from roikit.inference import Detector
    from roikit.inference.onnx.export import export, export_int8
    from roikit.inference.onnx.int8.comparison import TOLERATED_LOSS
    from roikit.inference.onnx.int8.selection import select_images
    from roikit.utils.console import say, warn

    detector = Detector.load(args.model, "cpu", "float32", args.classes)
    if args.int8 is None:
        export(detector, args.out)
    else:
        dataset = open_dataset(args.int8, source)
        images = select_images(dataset, args.split, detector.predictor.provenance)
        say(f"Calibrating on {len(images.calibration)} images")
        if comparison := export_int8(detector, args.out, images):
            print(comparison)
            if comparison.loss > TOLERATED_LOSS:
                warn(f"int8 loses {comparison.loss:.3f} AP50 on these images")
    print(args.out)
