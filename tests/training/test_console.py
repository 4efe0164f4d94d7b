from types import SimpleNamespace

from roikit.training.callbacks import console


def test_a_piped_run_prints_a_line_at_least_every_30_seconds(monkeypatch, capsys):
    event = SimpleNamespace(step=0, seconds=0, seconds_left=60, progress=0.5)
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: event.seconds))
    output = console.Console(print_every=0)
    for step in range(1, 14):
        event.step, event.seconds = step, 5 * step
        output.on_step(event)
    assert capsys.readouterr().err.splitlines() == [
        "step 5  25 s    01:00 left",
        "step 10  50 s    01:00 left",
    ]
