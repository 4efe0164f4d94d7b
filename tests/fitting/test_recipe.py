"""How the recipe follows the budget, the dataset and the device."""

import functools
import itertools

import numpy as np
import pytest

from roikit import fitting
from roikit.fitting import costs
from roikit.fitting.costs import Device
from roikit.settings.flat import flatten
from roikit.settings.presets import PRESETS
from roikit.settings.training import ProcessSettings

from support import table

LAPTOP, SLOW_LAPTOP, GPU = Device(gflops=200), Device(gflops=60), Device(is_gpu=True, gflops=2000)


@functools.cache
def dataset(num_images, copies=1):
    """In each image, `copies` of each of four objects, from small to large."""
    sides = np.geomspace(12, 200, 4)
    return table([[(0, 0, side, side) for side in sides] * copies] * num_images)


def planned(db, device=LAPTOP, **given):
    preset, _ = fitting.choose_preset(db, given, device)
    return fitting.resolve(db, {**given, "preset": preset}, device)


@pytest.mark.parametrize(
    ("num_images", "minutes"), list(itertools.product((20, 500, 20_000), (1, 5, 30)))
)
@pytest.mark.parametrize("device", [LAPTOP, SLOW_LAPTOP])
def test_features_fit_in_the_minutes_and_in_memory(num_images, minutes, device):
    db = dataset(num_images)
    settings = planned(db, device, minutes=minutes, preset="dino")
    views = (settings.run.train_images or num_images) * settings.run.cached_views
    gflop, size = costs.cached_view(db, settings)
    assert 0 < views * gflop < 0.5 * 60 * minutes * device.gflops
    assert views * size <= ProcessSettings.feature_cache_mb * 2**20


def test_more_time_buys_more_images_then_a_trunk_that_trains_and_more_pixels():
    short, middling, long = (planned(dataset(500), minutes=minutes) for minutes in (1.5, 8, 60))
    assert [settings.run.preset for settings in (short, middling, long)] == ["dino"] * 3
    assert short.run.train_images > middling.run.train_images == 0
    assert short.model.backbone.is_trunk_frozen and not long.model.backbone.is_trunk_frozen
    assert short.model.input.image_size < long.model.input.image_size
    assert short.model.backbone.channels < long.model.backbone.channels


def test_the_trunk_stays_frozen_until_each_object_has_been_seen_often():
    sparse, crowded = (planned(dataset(300, copies), minutes=12) for copies in (1, 5))
    assert crowded.model.backbone.is_trunk_frozen and not sparse.model.backbone.is_trunk_frozen


def test_middle_tokens_need_many_objects_and_many_steps():
    runs = [(500, 8), (20, 8), (500, 1)]
    models = [planned(dataset(size), minutes=minutes).model for size, minutes in runs]
    assert [model.backbone.middle_tokens for model in models] == [True, False, False]


def test_large_objects_alone_get_no_margin_and_no_second_pass_unless_asked():
    large = table([[(0, 0, 200, 200)]] * 50)
    plans = planned(dataset(50)), planned(large), planned(large, refine_rois=True)
    heads = [(plan.model.head.pool_margin, plan.model.head.refine_rois) for plan in plans]
    assert heads == [(0.15, True), (0, False), (0, True)]


def test_fast_makes_a_second_pass_only_where_objects_differ_in_size():
    alike = table([[(0, 0, 30, 30), (0, 0, 50, 50)]] * 50)
    plans = [planned(db, preset="fast") for db in (dataset(50), alike)]
    assert [plan.model.head.refine_rois for plan in plans] == [True, False]
    assert planned(alike, preset="dino").model.head.refine_rois


@pytest.mark.parametrize("preset", sorted(PRESETS.keys() - {"fast", "dino"}))
def test_the_other_presets_make_one_pass_unless_asked(preset):
    db = dataset(50)
    plans = planned(db, preset=preset), planned(db, preset=preset, refine_rois=True)
    assert [plan.model.head.refine_rois for plan in plans] == [False, True]


def test_a_few_images_keep_their_features_though_that_leaves_few_steps():
    settings = planned(dataset(20), SLOW_LAPTOP, minutes=1)
    assert (settings.run.preset, settings.run.train_images) == ("dino", 0)
    assert 20 * costs.cached_view(dataset(20), settings)[0] > 0.15 * 48 * SLOW_LAPTOP.gflops


def test_more_images_never_mean_training_on_fewer():
    sizes = (100, 400, 2000, 20_000)
    used = [planned(dataset(size), minutes=3).run.train_images or size for size in sizes]
    assert used == sorted(used)


def test_a_huge_dataset_with_time_to_match_is_seen_whole_and_uncached():
    settings = planned(dataset(20_000), minutes=600)
    assert (settings.run.train_images, settings.run.cached_views, settings.batches.crop) == (
        0,
        0,
        0,
    )


def test_few_labels_are_regularised_and_many_are_not():
    few, many = (planned(dataset(size), steps=1000, preset="dino") for size in (20, 500))
    assert few.model.backbone.feature_dropout > many.model.backbone.feature_dropout == 0
    assert few.model.backbone.is_trunk_frozen
    assert np.ptp(np.log(few.batches.scales)) > np.ptp(np.log(many.batches.scales))


@pytest.mark.parametrize("given", [{}, {"steps": 2000}, {"epochs": 30}, {"preset": "fast"}])
def test_a_budget_in_steps_ignores_the_machine_s_speed(given):
    assert planned(dataset(300), LAPTOP, **given) == planned(dataset(300), SLOW_LAPTOP, **given)


def test_fast_trades_pixels_for_steps_only_when_minutes_are_few():
    short, long = (planned(dataset(300), minutes=minutes, preset="fast") for minutes in (1, 60))
    assert short.batches.crop < long.batches.crop
    assert long.model == planned(dataset(300), steps=10, preset="fast").model


def test_fast_keeps_its_pixels_where_fewer_would_not_shrink_the_crop():
    db = table([[(0, 0, 30, 30), (0, 0, 150, 150)]] * 300)
    short, long = (planned(db, minutes=minutes, preset="fast") for minutes in (0.5, 60))
    assert short.model.input == long.model.input


def test_the_default_length_has_no_cap():
    assert planned(dataset(20_000)).budget.steps == 12 * 20_000 // 4
    assert planned(dataset(20_000), GPU).budget.steps == 12 * 20_000 // 8


@pytest.mark.parametrize(
    ("given", "device", "preset"),
    [
        ({"minutes": 3}, GPU, "dino"),
        ({"minutes": 0.3}, SLOW_LAPTOP, "fast"),
        ({"steps": 20}, LAPTOP, "fast"),
        ({"trunk": "resnet34"}, LAPTOP, "fast"),
        ({"trunk": "resnet34"}, GPU, "r50-fpn"),
        ({"weights": "trunk.pth"}, LAPTOP, "fast"),
        ({"scheme": "rpn"}, LAPTOP, "fast"),
        ({"steps": 20, "transformer": "test_vit"}, LAPTOP, "dino"),
    ],
)
def test_the_default_preset(given, device, preset):
    assert fitting.choose_preset(dataset(300), given, device)[0] == preset


def test_many_objects_of_one_size_go_to_fast_but_few_do_not():
    many, few = (table([[(0, 0, 50, 50)] * 4] * count) for count in (200, 20))
    assert [planned(db, minutes=3).run.preset for db in (many, few)] == ["fast", "dino"]


@pytest.mark.parametrize("costly", [{"cached_views": 6}, {"scales": (800,)}, {"image_size": 800}])
def test_costly_settings_that_the_user_gives_are_paid_for_in_images(costly):
    plain, given = (
        planned(dataset(500), minutes=3, preset="dino", **more) for more in ({}, costly)
    )
    assert 0 < given.run.train_images < plain.run.train_images


def test_with_no_cache_the_transformer_sees_whole_images():
    settings = planned(dataset(500), minutes=1, preset="dino", cached_views=0, stride=16)
    assert (settings.batches.crop, settings.run.train_images) == (0, 0)
    assert settings.model.backbone.trunk_stride == 16


def test_what_the_user_gives_is_kept():
    given = {"image_size": 320, "token_stride": 28, "crop": 192, "batch_size": 3, "channels": 32}
    given |= {"cached_views": 2, "train_images": 0, "feature_dropout": 0.5, "frozen_stride": 4}
    settings = flatten(planned(dataset(300), minutes=30, preset="dino", **given))
    assert {name: settings[name] for name in given} == given
