"""The originals' recorded roidbs, minibatches and scores, replayed through their module names."""

import pickle
from pathlib import Path

import numpy as np
import scipy.io

from roikit.legacy import config, get_roidb
from roikit.legacy.roidb import filter_roidb

from support import Port

NAME = "voc_2007_trainval"


def concatenated(roidb, *keys):
    return {key: np.concatenate([entry[key] for entry in roidb]) for key in keys}


def dense_overlaps(roidb):
    return np.concatenate([entry["gt_overlaps"].toarray() for entry in roidb])


def build_roidb(case):
    from datasets.factory import get_imdb

    from roikit.legacy.roidb import get_training_roidb

    imdb = get_imdb(NAME)
    imdb.set_proposal_method(config.cfg.TRAIN.PROPOSAL_METHOD)
    if config.cfg.TRAIN.PROPOSAL_METHOD == "rpn":
        Path("rpn.pkl").write_bytes(pickle.dumps(list(case["proposals"])))
        imdb.config["rpn_file"] = "rpn.pkl"
    return get_training_roidb(imdb), imdb


def test_ground_truth(cases, devkit):
    for case in cases("roidb_gt"):
        roidb, imdb = get_roidb(NAME)
        assert list(imdb.classes) == case["classes"].tolist()
        assert imdb.image_index == case["image_index"].tolist() * 2
        columns = concatenated(roidb, "boxes", "gt_classes", "max_overlaps", "max_classes")
        case.check(columns | concatenated(roidb[:292], "seg_areas"))
        assert [column.dtype for column in columns.values()] == [case[key].dtype for key in columns]
        case.check({key: [entry[key] for entry in roidb] for key in ("flipped", "width", "height")})
        case.check({"gt_overlaps": dense_overlaps(roidb)})


def test_merged_proposals(cases, devkit):
    for case in cases("roidb_proposals"):
        roidb, _ = build_roidb(case)
        case.check(concatenated(roidb, "boxes", "gt_classes", "max_overlaps", "max_classes"))
        case.check({"gt_overlaps_first8": dense_overlaps(roidb[:8])})
        case.check({"seg_areas_first8": concatenated(roidb[:8], "seg_areas")["seg_areas"]})


def test_filter(cases, devkit):
    for case in cases("filter"):
        if case.prefix == "gt/":  # the first case
            devkit(case["difficult"])
        roidb, _ = build_roidb(case)
        kept = set(map(id, filter_roidb(roidb)))
        case.check({"kept": [i for i, entry in enumerate(roidb) if id(entry) in kept]})
        case.check({"num_boxes": [len(entry["boxes"]) for entry in roidb]})


def test_regression_targets(cases, devkit):
    for case in cases("bbox_targets"):
        from roi_data_layer.roidb import add_bbox_regression_targets

        roidb, _ = build_roidb(case)
        means, stds = add_bbox_regression_targets(roidb)
        case.check({"means": means, "stds": stds}, means=1e-6, stds=1e-6)
        case.check(
            concatenated([roidb[i] for i in case["entries"]], "bbox_targets"), bbox_targets=1e-4
        )
        sums = [np.abs(entry["bbox_targets"]).sum(axis=0, dtype=float) for entry in roidb]
        np.testing.assert_allclose(sums, case["entry_abs_sums"], rtol=1e-5, atol=1e-4)


def test_files_that_the_original_wrote(cases, devkit, shared):
    for case in cases("legacy_files"):
        from datasets.pascal_voc import pascal_voc
        from fast_rcnn.train import get_training_roidb
        from roi_data_layer.roidb import add_bbox_regression_targets

        imdb = pascal_voc("trainval", "2007")
        imdb._image_index = case["image_index"].tolist()
        imdb.config["rpn_file"] = shared / "reference/rpn_proposals_py2.pkl"
        if "mat_boxes" in case:
            cells = np.empty((1, 8), object)
            cells[0, :] = list(case["mat_boxes"])
            Path("data/selective_search_data").mkdir()
            scipy.io.savemat(f"data/selective_search_data/{NAME}.mat", {"boxes": cells})
        imdb.set_proposal_method(config.cfg.TRAIN.PROPOSAL_METHOD)
        roidb = get_training_roidb(imdb)
        case.check(concatenated(roidb, "boxes", "max_overlaps", "max_classes"), boxes=1e-3)
        if "means" in case:
            means, stds = add_bbox_regression_targets(roidb)
            case.check({"means": means, "stds": stds}, means=1e-6, stds=1e-6)
            case.check(concatenated(roidb, "bbox_targets"), bbox_targets=1e-4)


def test_the_order_of_images(cases):
    for case in cases("sampler"):
        from roi_data_layer.layer import RoIDataLayer

        columns = zip(case["width"], case["height"], case["num_boxes"], strict=True)
        roidb = [{"width": w, "height": h, "boxes": np.zeros((n, 4))} for w, h, n in columns]
        layer = RoIDataLayer(roidb, 4)
        case.check({"indices": [layer._get_next_minibatch_inds() for _ in case["indices"]]})
        case.check_draws()


def served_minibatches(case, roidb):
    """Each minibatch's blobs as float32, and the entries that made it."""
    from roi_data_layer.layer import RoIDataLayer

    class SpyLayer(RoIDataLayer):
        def _get_next_minibatch_inds(self):
            self.indices = super()._get_next_minibatch_inds()
            return self.indices

    is_caffe = case.source == "py-faster-rcnn"
    layer = SpyLayer() if is_caffe else SpyLayer(roidb, 4)
    top = [Port() for _ in range(6)]
    if is_caffe:
        layer.param_str_ = "'num_classes': 4"
        layer.setup([], top)
        layer.set_roidb(roidb)
    for _ in range(case.settings["num_batches"]):
        if is_caffe:
            layer.forward([], top)
            blobs = {name: top[index].data for name, index in layer._name_to_top_map.items()}
        else:
            blobs = {name: blob.astype(np.float32) for name, blob in layer.forward().items()}
        yield {**blobs, "indices": layer.indices}


def check_minibatches(case, roidb):
    for number, blobs in enumerate(served_minibatches(case, roidb)):
        data = blobs.pop("data")
        planes = data if data.shape[1] == 3 else data.transpose(0, 3, 1, 2)
        blobs["data_shape"], blobs["data_sample"] = data.shape, planes[:, :, ::37, ::41]
        blobs["data_sums"] = planes.sum(axis=(2, 3), dtype=float)
        tolerances = {"data_sample": 1e-2, "data_sums": 1e-3 * planes[0, 0].size}
        case.check(blobs, f"{number}/", bbox_targets=1e-4, **tolerances)
    case.check_draws()


def test_rpn_minibatches(cases, devkit):
    for case in cases("minibatch_rpn"):
        check_minibatches(case, build_roidb(case)[0])


def test_fast_rcnn_minibatches(cases, devkit):
    for case in cases("minibatch_fast"):
        from roi_data_layer.roidb import add_bbox_regression_targets

        roidb = filter_roidb(build_roidb(case)[0])
        add_bbox_regression_targets(roidb)
        check_minibatches(case, roidb)


def test_one_stream_through_all_three_layers(cases, devkit):
    for case in cases("end2end_stream"):
        from rpn.anchor_target_layer import AnchorTargetLayer
        from rpn.proposal_target_layer import ProposalTargetLayer

        scores = np.zeros((1, 18, *case["feature_hw"]))
        for number, blobs in enumerate(served_minibatches(case, build_roidb(case)[0])):
            objects = blobs["gt_boxes"]
            anchors = Port.run(AnchorTargetLayer(), [scores, objects, blobs["im_info"]])
            rois = Port.run(ProposalTargetLayer(), [case["in_rois"], objects], num_classes=4)
            actual = dict(zip(("rois", "labels", "bbox_targets"), rois, strict=False))
            actual |= {"indices": blobs["indices"], "gt_boxes": objects, "rpn_labels": anchors[0]}
            case.check(actual, f"{number}/", bbox_targets=1e-4)
        case.check_draws()


def test_recall(cases, devkit):
    for case in cases("recall"):
        config.cfg.TRAIN.update(PROPOSAL_METHOD="rpn", USE_FLIPPED=False)
        arguments = {key: case.settings[key] for key in ("area", "limit") if key in case.settings}
        case.check(build_roidb(case)[1].evaluate_recall(**arguments), ar=1e-12)


def test_average_precision(cases, devkit):
    for prefix in ("plain", "difficult", "ties", "exact", "tf"):  # all but the first are flagged
        for case in cases("voc_eval", prefix):
            if case.prefix == "difficult_07/":
                devkit(case["difficult"])
            for name, curve in curves(case).items():
                tied = prefix == "ties"
                actual = {"ap": curve["ap"]} if tied else curve
                case.check(actual, f"{name}/", ap=1e-3 if tied else 1e-9)


def curves(case):
    from datasets.factory import get_imdb
    from datasets.voc_eval import voc_eval

    settings = case.settings
    year = 2007 if settings["metric"] == "11point" else 2012
    imdb = get_imdb(f"voc_{year}_trainval{'_diff' if settings['use_diff'] else ''}")
    image, label, dets = (case[f"{settings['detections']}/{k}"] for k in ("image", "cls", "dets"))
    names = imdb.classes[1:]
    if settings["route"] == "evaluate_detections":
        all_boxes = [[dets[(label == k) & (image == i)] for i in range(292)] for k in range(4)]
        imdb.evaluate_detections(all_boxes, "out")
        return {name: pickle.loads(Path(f"out/{name}_pr.pkl").read_bytes()) for name in names}

    by_class = {}
    for k, name in enumerate(names, 1):
        rows = zip(image[label == k], dets[label == k].tolist(), strict=True)
        lines = [
            f"{imdb.image_index[i]} {score} {x1 + 1} {y1 + 1} {x2 + 1} {y2 + 1}\n"
            for i, (x1, y1, x2, y2, score) in rows
        ]
        Path(f"{name}.txt").write_text("".join(lines))
        root = imdb._data_path
        paths = ("{}.txt", root + "/Annotations/{}.xml", root + "/ImageSets/Main/trainval.txt")
        curve = voc_eval(*paths, name, "cache", settings["iou"], year == 2007)
        by_class[name] = dict(zip(("rec", "prec", "ap"), curve, strict=True))
    return by_class
