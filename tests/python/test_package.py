import html
import pickle

import pytest

import tacos


def test_a_schedule_has_its_figures_and_survives_a_file(tmp_path):
    ring = tmp_path / "a ring.toml"
    ring.write_text('name = "<b>&"\nkind = "ring"\nshape = [4]\nbandwidth = "1 GB/s"\nlatency = 0')
    schedule = tacos.synth(ring, "all-gather", size="4MB", fail_link=["0-1"], no_relay=False, seed=None)
    # An end of the line takes three shares over one link.
    assert (schedule.lower_bound_us, schedule.time_us, schedule.ranks) == (3000, 3000, 4)
    schedule.save(tmp_path / "s.json")
    for copy in tacos.Schedule.load(tmp_path / "s.json"), pickle.loads(pickle.dumps(schedule)):
        assert (copy.time_us, copy.collective) == (3000, "all-gather")
        assert copy._rounds.digest == schedule._rounds.digest
    frame = schedule._repr_html_()
    assert frame.count("<") == 2 and "<svg" in html.unescape(frame) and "<b>&" not in html.unescape(frame)


def test_a_file_keeps_the_cost_of_a_round(tmp_path):
    schedule = tacos.synth("mesh-4x3", "all-reduce", size="8MiB", for_="torch", round_cost="1ms")
    schedule.save(tmp_path / "s.json")
    rounds = tacos.Schedule.load(tmp_path / "s.json")._rounds
    assert rounds.digest == schedule._rounds.digest and f"of {len(rounds.rounds)} rounds" in "".join(schedule.notes)
    assert tacos.Schedule.load(tmp_path / "s.json", round_cost="2us")._rounds.rounds != rounds.rounds


def test_a_report_alone_says_why_it_cannot_be_saved(tmp_path):
    schedule = tacos.synth("ring-8", ranks=[0, 1, 2], round_cost="1us", transfers=False)
    assert schedule.ranks == 3 and "--round-cost changes nothing" in schedule.notes[-1]
    with pytest.raises(tacos.TacosError, match="transfers=False"):
        schedule.save(tmp_path / "s.json")


def test_every_field_of_every_result_is_filled():
    comparison = tacos.compare("ring-8", "all-reduce", sizes=["1KiB", "1MiB"], effort="quick")
    assert {(row.algorithm, row.size_bytes) for row in comparison.rows} >= {("ring", 1024), ("synthesized", 1 << 20)}
    prediction = tacos.predict("dgx-h100", "all-reduce", sizes="1GiB", nodes=2, fail_nic=3, routing="ecmp")
    assert prediction.ranks == 16 and prediction.rows[0].time_us > prediction.rows[0].lower_bound_us
    placement = tacos.place(topology="2x2", version="v6e", mesh="a=2,b=2", schedule=True)
    assert (placement.chips, placement.wraparound) == (4, [False, False])
    for result in comparison, comparison.rows[0], prediction, prediction.rows[0], placement, placement.schedule:
        assert [name for name, value in vars(result).items() if value is None and name[0] != "_"] == []
    assert tacos.command("place vnpu", cores=4, level="high", dvpp="null")["template"] == "vir04"


def test_errors_carry_the_message_of_the_command():
    with pytest.raises(tacos.TacosError, match='^there is no topology file or preset "--nope"'):
        tacos.synth("--nope")
    with pytest.raises(tacos.TacosError, match="--sizee"):
        tacos.synth("dgx1", sizee=1)
    with pytest.raises(tacos.CheckFailed, match="--max-time"):
        tacos.synth("ring-8", max_time="1us")
    with pytest.raises(tacos.TacosError, match="missing.json"):
        tacos.Schedule.load("missing.json")
