"""The preset `dino`, with timm's tiny test networks in place of the real ones."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

import roikit
from roikit import fitting
from roikit.batches import Batches
from roikit.model.backbone import pretrained
from roikit.model.backbone.dropout import drop_features
from roikit.model.backbone.transformer import Transformer, resized_positions
from roikit.settings.flat import apply
from roikit.settings.model import BackboneSettings, InputSettings
from roikit.training.data.feature_cache import FeatureCache

from support import TINY, TINY_DINO, random_detector, tensors, write_voc


@pytest.fixture(scope="module")
def db(shapes):
    return roikit.load(shapes, "train")[:6]


class Subsampling(torch.nn.Module):
    """Stands for a transformer whose tokens are the mean colours of its patches."""

    def forward(self, images):
        return torch.nn.functional.avg_pool2d(images, 4)


class FirstPixels(torch.nn.Module):
    """Stands for a ResNet, whose cells are centred on every eighth pixel, from the first."""

    def forward(self, images):
        return [torch.nn.functional.avg_pool2d(images, 9, 8, 4, count_include_pad=False)]


@pytest.mark.parametrize("views", [1, 6])
def test_cached_features_lie_where_the_crop_s_pixels_do(tmp_path, views):
    write_voc(tmp_path / "ramps.png", size=(250, 200))
    y, x = np.mgrid[:200, :250].astype(np.uint8)  # each pixel's colour tells where it came from
    Image.fromarray(np.dstack([x, y, x])).save(tmp_path / "ramps.png")
    db = roikit.load(tmp_path)
    augment = {"crop": 64, "scales": (90, 120, 150), "vertical_flip": True, "quarter_turns": True}
    given = TINY_DINO | augment | {"image_size": 120, "brightness": 0, "cached_views": views}
    settings = fitting.resolve(db, given)
    tiny = {"trunk": "test_resnet", "transformer": "test_vit", "trunk_stride": 8}
    predictor = random_detector("dino", **tiny).predictor
    predictor.network.backbone.transformer = Subsampling()
    predictor.network.backbone.trunk = FirstPixels()
    cache = FeatureCache(db, predictor, settings)
    batches = Batches(db, 4, max_size=settings.batches.max_size, **augment)
    for step in range(6):
        batch = batches[step]
        pixels = predictor.network.normalise_and_pad(torch.from_numpy(batch.images))
        tokens, stage = cache.crops(batches.plan(step), (64, 64))
        tokens = torch.nn.functional.interpolate(tokens, 8, mode="bilinear")  # as the neck does
        live = [torch.nn.functional.avg_pool2d(pixels, 8), *FirstPixels()(pixels)]
        for cached, expected in zip([tokens, stage], live, strict=True):
            source_pixels_off = (cached - expected) * predictor.network.pixel_std[:, None, None]
            assert source_pixels_off[..., 2:-2, 2:-2].abs().max() < 2.5  # a cell is 10 to 18


@pytest.mark.parametrize(
    "trunk", [{"middle_tokens": True}, {"frozen_stride": 4, "trunk_stride": 16}], ids=str
)
def test_the_cache_s_size_changes_no_weight(db, tmp_path, monkeypatch, trunk):
    calls, forward = [], Transformer.forward
    monkeypatch.setattr(Transformer, "forward", lambda *args: calls.append(1) or forward(*args))
    settings = TINY_DINO | trunk | {"steps": 6, "validations": 0, "cached_views": 2}
    settings |= {"recipe": "few"}  # or the cache's size would help to choose it
    roikit.train(db, out=tmp_path / "cached", **settings)
    assert len(db) < (when_cached := len(calls)) <= 2 * len(db)
    roikit.train(db, out=tmp_path / "none", feature_cache_mb=0, **settings)
    assert len(calls) == when_cached + 6 * 4
    cached, uncached = tensors(tmp_path / "cached"), tensors(tmp_path / "none")
    torch.testing.assert_close(cached, uncached, atol=0, rtol=0)


def test_features_are_computed_only_for_the_images_that_are_drawn(db, tmp_path, monkeypatch):
    calls, forward = [], Transformer.forward
    monkeypatch.setattr(Transformer, "forward", lambda *args: calls.append(1) or forward(*args))
    roikit.train(db, out=tmp_path, **TINY_DINO | {"steps": 1, "batch_size": 1, "validations": 0})
    assert len(calls) == 1


@pytest.mark.parametrize("change", ["brightness", "colour"])
def test_changed_pixels_reach_a_frozen_trunk_beside_cached_tokens(db, tmp_path, change):
    settings = TINY_DINO | {"steps": 1, "validations": 0, "cached_views": 1, "optimiser": "sgd"}
    for strength in (0.1, 0.5):
        roikit.train(db, out=tmp_path / str(strength), **settings | {change: strength})
    weak, strong = (tensors(tmp_path / out)["head.scores.weight"] for out in ("0.1", "0.5"))
    assert not torch.equal(weak, strong)


@pytest.mark.parametrize("changes", [{"cached_views": 0}, {"scheme": "alternating"}], ids=str)
def test_it_trains_without_a_cache_and_in_stages_and_then_tiles(db, tmp_path, changes):
    detector = roikit.train(db, out=tmp_path, steps=4, **TINY_DINO | changes)
    detections = detector.predict(db[0].path, min_score=0, tile=160)
    assert len(detections) > 0
    assert (detections.boxes <= [db[0].width, db[0].height] * 2).all()


def test_both_networks_start_from_local_files_and_the_transformer_stays_frozen(db, tmp_path):
    files = {"weights": "test_resnet", "transformer_weights": "test_vit"}
    states = {name: timm.create_model(name).state_dict() for name in files.values()}
    for name, state in states.items():
        safetensors.torch.save_file(state, tmp_path / f"{name}.safetensors")
    offline = {flag: tmp_path / f"{name}.safetensors" for flag, name in files.items()}
    roikit.train(db, out=tmp_path / "run", steps=2, **TINY_DINO | offline)
    name = "blocks.5.mlp.fc2.weight"
    stored = tensors(tmp_path / "run")[f"backbone.transformer.vit.{name}"]
    assert torch.equal(stored, states["test_vit"][name])

    retrained = roikit.train(db, out=tmp_path / "next", steps=1, weights=tmp_path / "run")
    assert retrained.predictor.network.settings.backbone.transformer == "test_vit"
    wrong = offline | {"transformer_weights": offline["weights"]}
    with pytest.raises(roikit.DataError, match=r"resnet\.safetensors: .* do not fit test_vit"):
        roikit.train(db, out=tmp_path / "wrong", steps=1, **TINY_DINO | wrong)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"transformer": "resnet18"}, "not a plain ViT"),
        ({"transformer": "nonsense"}, "no network called"),
        ({"neck": "pyramid"}, "needs the merge neck"),
        ({"preset": "fast", "transformer": "", "cached_views": 1}, "with a transformer"),
        ({"preset": "fast", "transformer": "", "recipe": "few"}, "with a transformer"),
        ({"cached_views": 1, "transformer_rate": 1}, "cannot be cached"),
        ({"cached_views": 1, "mosaic": 0.5}, "zoom and mosaic"),
    ],
)
def test_what_cannot_work_is_refused(db, tmp_path, changes, cause):
    with pytest.raises(roikit.SettingsError, match=cause):
        roikit.train(db, out=tmp_path, steps=1, **TINY_DINO | changes)


def test_the_transformer_gets_pixels_normalised_its_own_way():
    inputs = InputSettings()
    transformer = Transformer(BackboneSettings(transformer="test_vit"), inputs)
    pixels = 255 * torch.rand(1, 32, 48, 3)
    normalised = (pixels - torch.tensor(inputs.pixel_mean)) / torch.tensor(inputs.pixel_std)
    expected = transformer.vit.forward_features(pixels.permute(0, 3, 1, 2) / 127.5 - 1)[:, 1:]
    actual = transformer(normalised.permute(0, 3, 1, 2)).flatten(2).transpose(1, 2)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_middle_tokens_come_before_the_last_block_s():
    settings = BackboneSettings(transformer="test_vit", middle_tokens=True)
    transformer, images = Transformer(settings, InputSettings()), torch.randn(1, 3, 32, 48)
    outputs = []
    for block in transformer.vit.blocks:
        block.register_forward_hook(lambda _, __, tokens: outputs.append(tokens[:, 1:]))
    actual = transformer(images).flatten(2).transpose(1, 2)
    assert len(outputs) == 6
    expected = torch.cat([transformer.vit.norm(outputs[index]) for index in (2, 5)], dim=2)
    torch.testing.assert_close(actual, expected)


def test_feature_dropout_keeps_the_tokens_mean_and_sometimes_drops_the_trunk():
    settings = apply(BackboneSettings(), {"transformer": "test_vit", "feature_dropout": 0.2})
    tokens, stage = drop_features([torch.ones(400, 50, 1, 1)] * 2, settings, torch.arange(400))
    assert tokens.unique().tolist() == [0, 1.25]
    assert tokens.mean() == pytest.approx(1, abs=0.02)
    assert (stage.flatten(1).sum(dim=1) == 0).float().mean() == pytest.approx(0.3, abs=0.06)


def test_a_default_that_cannot_be_downloaded_gives_way_to_fast(db, tmp_path, monkeypatch, capsys):
    fetch = pretrained.fetch

    def without_dinov2(name, *flag):
        if "dinov2" in name:
            raise pretrained.DownloadError("cannot download it")
        return fetch(name, *flag)

    monkeypatch.setattr(pretrained, "fetch", without_dinov2)
    roikit.train(db[:1], out=tmp_path, steps=2, validations=0, image_size=64)
    assert "Preset fast" in (err := capsys.readouterr().err) and "cannot download it" in err
    with pytest.raises(roikit.RoikitError, match="cannot download it"):
        roikit.train(db, out=tmp_path / "insisted", steps=2, preset="dino")


def test_a_subset_keeps_every_class_and_is_what_the_model_has_seen(shapes, tmp_path, capsys):
    db = roikit.load(shapes, "train")
    roikit.train(db, out=tmp_path, steps=1, train_images=4, **TINY | {"validations": 0})
    assert "Training on 4 of 20 images" in capsys.readouterr().err
    digests = tensors(tmp_path)["provenance.trained_on"].numpy()
    used = db[np.isin(roikit.roidb.provenance.digests(db.paths), digests)]
    assert (len(used), set(used.objects.labels)) == (4, {0, 1, 2, 3})


@pytest.mark.parametrize("grid", [(24, 32), (16, 16), (37, 50), (1, 3)])
def test_positions_are_resized_as_in_meta_s_code(grid):
    table = torch.randn(37, 37, 5, generator=torch.Generator().manual_seed(0))
    scales = [(side + 0.1) / 37 for side in grid]
    expected = torch.nn.functional.interpolate(
        table.permute(2, 0, 1)[None], scale_factor=scales, mode="bicubic"
    )
    resized = resized_positions(table, *grid)
    torch.testing.assert_close(resized, expected[0].permute(1, 2, 0), atol=1e-4, rtol=0)
    torch.testing.assert_close(resized_positions(table, 37, 37), table, atol=1e-4, rtol=0)


@pytest.mark.slow
@torch.no_grad()
def test_dinov2_s_download_loads_and_tells_shapes_apart(db):
    settings = BackboneSettings(transformer="dinov2-small", token_stride=14)
    transformer = Transformer(settings, inputs := InputSettings())
    transformer.load_pretrained(pretrained.read_state_dict(pretrained.fetch(settings.transformer)))
    objects = [
        Image.fromarray(record.image()).crop(tuple(np.add(box, [-8, -8, 8, 8]))).resize((70, 70))
        for record in db
        for box in record.boxes
    ]
    pixels = torch.tensor((np.array(objects) - inputs.pixel_mean) / inputs.pixel_std).float()
    tokens = transformer(pixels.permute(0, 3, 1, 2)).mean(dim=(2, 3))
    nearest = torch.cdist(tokens, tokens).fill_diagonal_(torch.inf).argmin(dim=1)
    assert np.mean(db.objects.labels[nearest] == db.objects.labels) > 0.8  # by chance, a quarter


@pytest.mark.slow
@torch.no_grad()
def test_dinov2_differs_from_timm_s_only_in_that_resizing():
    settings = BackboneSettings(transformer="dinov2-small", token_stride=14, middle_tokens=True)
    new = Transformer(settings, InputSettings())
    old = Transformer(replace(settings, antialias_positions=True), InputSettings())
    old.load_state_dict(new.state_dict())
    native, small = torch.randn(1, 3, 518, 518), torch.randn(1, 3, 56, 70)
    torch.testing.assert_close(new(native), old(native), atol=1e-3, rtol=0)
    assert (new(small) - old(small)).abs().max() > 0.05
