"""Plans, explanations, profiles and the planner alone."""

import html
import json
import pickle

import numpy as np
import pytest
from support import FIXTURES, X, identity

import placewise
from placewise.placement import Plan, PlanKey, Session, solve


def sorting(quick_ns=100):
    def candidate(name, cost):
        return {
            "identity": name,
            "region": 0,
            "kind": "cpu_library",
            "device": 0,
            "reads": 0,
            "writes": [0],
            "cost": {"execution_ns": cost},
        }

    problem = json.loads((FIXTURES / "problems/recommender.json").read_text())
    parts = {"memories": problem["memories"][:1], "devices": problem["devices"][:1], "regions": [{"name": "sort"}]}
    return {"version": 1, **parts, "candidates": [candidate("quick", quick_ns), candidate("radix", 150)]}


def test_a_problem_is_a_dict_text_or_a_file():
    path = FIXTURES / "problems/recommender.json"
    plans = [solve(form) for form in (path, path.read_text(), path.read_bytes(), json.loads(path.read_text()))]
    assert all(plan == plans[0] for plan in plans) and plans[0]["stop"] == "optimal"
    assert solve(path, time_limit=5)["objective_ns"] == plans[0]["objective_ns"]
    assert solve(sorting(np.int64(200)))["steps"][0]["candidate"] == 1


def test_a_bad_problem_is_refused_with_its_place():
    with pytest.raises(placewise.FormatError, match=r"candidates\[0\]"):
        solve(sorting(-1))
    with pytest.raises(placewise.FormatError, match="holds a set"):
        solve(sorting({1}))
    with pytest.raises(placewise.NoPlanError, match="sort"):
        solve(sorting() | {"candidates": []})


def test_a_plan_is_stored_and_checked():
    plan = Plan(FIXTURES / "plans/recommender_v1.json")
    assert Plan(plan.to_json()) == pickle.loads(pickle.dumps(plan)) == Plan(dict(plan)) == plan
    with pytest.raises(placewise.FormatError):
        Plan(dict(plan) | {"transfers": []})


def test_a_session_learns_and_is_restored():
    session, key = Session(), PlanKey(hash("sort"), signature=-1)
    plan = session.plan(key, sorting())
    assert plan["steps"][0]["candidate"] == 0
    while not session.is_settled(key):
        if session.observe(key, [400, 160.4][plan["steps"][0]["candidate"]]):
            plan = session.plan(key, sorting())
    later = Session()
    later.restore(session.save())
    assert plan["steps"][0]["candidate"] == later.plan(key, sorting())["steps"][0]["candidate"] == 1
    later.invalidate(key)
    assert later.plan(key, sorting())["steps"][0]["candidate"] == 0
    with pytest.raises(placewise.OptionsError, match="nanoseconds"):
        session.observe(key, -1)


def test_a_model_is_explained_for_another_machine():
    model = placewise.load(FIXTURES / "mlp.onnx", plan_for=FIXTURES / "profiles/gpu.json", expected_calls=10**9)
    x = np.empty((65536, 784), np.float32)
    explanation = model.explain(x)
    assert {step["device"] for step in explanation.plan["steps"]} == {"cuda:0"}
    assert "cuda:0" in str(explanation) and repr(explanation) == str(explanation)
    assert "cpu" in explanation.region(explanation.plan["problem"]["regions"][0]["name"])
    with pytest.raises(placewise.OptionsError, match="runs nothing"):
        model(x)


def test_a_pin_and_a_saved_plan_are_followed():
    def devices(**options):
        model = placewise.load(FIXTURES / "mlp.onnx", plan_for=FIXTURES / "profiles/gpu.json", **options)
        plan = model.plan(np.empty((1, 784), np.float32))
        return plan, {step["device"] for step in plan["steps"]}

    pinned, used = devices(pins={"*": "cuda"})
    assert (devices()[1], used, devices(plan=pinned)[1]) == ({"cpu"}, {"cuda:0"}, {"cuda:0"})


def test_names_stay_text_in_a_notebook_and_a_terminal():
    proto = identity()
    proto.graph.node[0].op_type, proto.graph.node[0].name = "Neg", '"></iframe><script>alert(1)</script>\x1b[2J'
    explanation = placewise.load(proto).explain(X)
    frame = explanation._repr_html_()
    assert frame.count("<") == 2 and html.unescape(frame.split('srcdoc="')[1].split('"')[0]) == explanation.to_html()
    assert "<script>alert" not in explanation.to_html() and "\x1b" not in str(explanation)


def test_calibration_is_kept_for_later_models(tmp_path, monkeypatch, affine):
    monkeypatch.setenv("PLACEWISE_CACHE", str(tmp_path))
    steps = []
    profile = placewise.calibrate(device="cpu", threads=1, progress=lambda *step: steps.append(step))
    assert steps[-1][0] == "cpu" and steps[-1][1] == steps[-1][2]
    (kept,) = tmp_path.glob("profiles/*.json")
    assert json.loads(kept.read_text()) == profile
    predicted = [
        placewise.load(affine, device="cpu", threads=1, **options).plan(np.empty((9999, 3), "f4"), 1)["predicted_ns"]
        for options in ({}, {"profile": profile})
    ]
    assert predicted[0] == predicted[1]
    kept.write_text("{")
    with pytest.warns(placewise.PlacewiseWarning, match="using priors"):
        placewise.load(affine, threads=1, frozen=True)


def test_devices_say_why_they_are_missing():
    devices = placewise.devices()
    assert devices[0].name == "cpu" and all(device.hardware or device.missing for device in devices)
