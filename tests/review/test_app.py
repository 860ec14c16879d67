"""The FiftyOne App, with a real MongoDB."""

import json
import os
import signal
import socket
import sys
from urllib.parse import quote

import psutil
import pymongo
import pytest
from browser import browsing, running, status_of, wait_until
from editing import EditorPage
from results import boxes_of, run_on

from labelfactory.core.errors import InputError
from labelfactory.core.recipe import load_recipe
from labelfactory.review.app import mongod
from labelfactory.run.folder import Run
from labelfactory.run.frames import box_ids
from labelfactory.run.spare_frames import random_frames

BESIDE_THE_BELT = (100, 8, 160, 45)


def verdicts_of(folder):
    return [verdict for batch in Run.open(folder).log.read().values() for verdict in batch.verdicts]


def labels_of(folder):
    boxes = boxes_of(folder)
    return {box["box_id"]: (boxes["categories"][box["category_id"] - 1]["name"], box) for box in boxes["annotations"]}


def server_of(command):
    (server,) = [child for child in psutil.Process(command.process.pid).children(True) if child.name() == "mongod"]
    return server


def frames_in(uri, run_folder):
    (session,) = (json.loads(path.read_text()) for path in run_folder.glob("review/sittings/*/sitting.json"))
    return pymongo.MongoClient(uri)[session["database"]][session["collection"]]


def test_a_box_rejected_one_reclassified_and_one_drawn_are_in_the_export_after_a_rerun(conveyor, tmp_path):
    run, before = conveyor / "run", labels_of(conveyor / "run")
    gears = sum(name == "gear" for name, _ in before.values())
    with running(tmp_path / "log", "review", "open", run, "--size", 5) as app:
        with browsing(app.address) as tab:
            tab.screen_says("Queue: 5 left")
            assert not tab.page.get_by_text("Dismiss", exact=True).count()
            tab.show("class-1-gear", f"{gears} patches")
            tab.select(0)
            with tab.new_grid():
                tab.press("Reject")
            tab.sees(f"{gears - 1} patches")
            tab.select(3)
            tab.press("Class", "bracket")
            tab.sees(f"{gears - 2} patches")
            tab.show("frames")
            tab.select(1)
            tab.press("Edit")
            (editor := EditorPage.in_app(tab)).drag(*BESIDE_THE_BELT)
            editor.press("2")
            tab.wait_until(lambda: any(v.shown is None and v.class_id == 1 for v in verdicts_of(run)))
            assert all(url.startswith((app.origin, "blob:", "data:")) for url in tab.fetched)
        assert "Accepted boxes went from" in app.finish()  # Closing the tab ended it.
    assert not list((run / "review" / "sittings").iterdir())

    recipe = load_recipe()
    looser = recipe.model_copy(update={"deciding": recipe.deciding.model_copy(update={"strictness": -0.5})})
    keep_all = recipe.dataset.model_copy(update={"val_share": 0, "near_duplicates": "keep"})
    run_on(conveyor, recipe=looser.model_copy(update={"dataset": keep_all}))
    (rejected, reclassified, *_, drawn), after = verdicts_of(run), labels_of(run)
    assert before[rejected.box_id][0] == before[reclassified.box_id][0] == "gear"
    assert rejected.box_id not in after
    assert after[reclassified.box_id][0] == "bracket"
    ((name, box),) = [(name, box) for name, box in after.values() if box["bbox"][1] + box["bbox"][3] < 0.14 * 384]
    assert (name, box["reviewed"]) == ("gear", True)
    (label_file,) = (run / "dataset" / "labels").glob(f"*/*-{drawn.index:07d}.txt")
    assert any(line.startswith("1 ") and float(line.split()[2]) < 0.12 for line in label_file.read_text().splitlines())


def test_the_other_buttons_and_a_refit_in_the_background(conveyor, tmp_path, cli):
    # Learn fits the dense source on the complete frame. The rendered parts need a fraction of the default fit.
    (recipe := conveyor / "recipe.yaml").write_text("dense: {effort: 0.15}")
    run = run_on(conveyor, recipe=recipe).run
    tracks = {
        box_id: track
        for source, frame in Run.open(run).decisions().frames()
        for box_id, track in zip(box_ids(source, frame, frame.boxes), frame.boxes["track"], strict=True)
    }
    first_in_full = (indices := [own.index for own in random_frames(Run.open(run).decisions())])[0]
    in_full = sorted(indices)
    with running(tmp_path / "log", "review", "open", run, "--size", 6) as app, browsing(app.address) as tab:
        tab.show("check-in-full")
        tab.press("Edit")
        (editor := EditorPage.in_app(tab)).press("Enter")
        editor.says("1 frame complete")
        tab.press("Samples")
        tab.show("check-in-full")
        tab.open(in_full.index(first_in_full))
        tab.sees("This frame is complete")
        assert not tab.page.get_by_text("Annotate", exact=True).count()
        tab.show("class-0-bracket")
        tab.select(4)
        with tab.new_grid():
            tab.press("Alike")
            tab.sees("Sorted by similarity")
        tab.select(0)
        tab.press("Track")
        tab.screen_says("Are these all bracket?")
        tab.keys("r")
        tab.screen_says("along the track")
        tab.show("class-1-gear")
        tab.press("Learn")
        tab.sees("Learning from your verdicts")
        tab.sees("A new fit goes on in the background")
        tab.press("Review")
        tab.screen_says("In the background")
        tab.keys("m")
        tab.screen_says("When the fit has ended")
        tab.screen_says("The new fit is ready")
        tab.keys("l")
        tab.screen_says("Audit sample: 6 left")
        tab.show("audit-sample", "6 patches")
        tab.has_seen_crops(6)
        tab.press("Confirm rest")
        tab.press("Confirm")
        tab.screen_says("Audit sample finished")
        app.send(signal.SIGINT)
        app.finish()
    along = {verdict.box_id for verdict in verdicts_of(run) if verdict.track}
    (track,) = {tracks[box_id] for box_id in along}
    on_complete_frame = {verdict.box_id for verdict in verdicts_of(run) if not verdict.track}
    assert along == {box_id for box_id, own in tracks.items() if own == track} - on_complete_frame
    assert len(along) > 1
    assert not along & set(labels_of(run))
    audit = json.loads(cli("audit", run, "--json").stdout)
    assert (audit["checked"], audit["precision"], audit["stale"], audit["complete_frames"]) == (6, 1, False, 1)
    assert [verdict.purpose for verdict in verdicts_of(run)[-7:]] == ["learning"] + ["audit"] * 6


def test_two_people_work_at_once_and_killing_everything_loses_nothing(conveyor, tmp_path, cli):
    run = conveyor / "run"
    with running(tmp_path / "one", "review", "open", run, "--size", 5, "--reviewer", "one") as one:
        server = server_of(one)
        assert not server.net_connections("inet")
        assert {c.laddr.ip for c in psutil.Process(one.process.pid).net_connections("inet")} == {"127.0.0.1"}
        assert f"ssh -N -L {one.origin.split(':')[-1]}:127.0.0.1:" in one.output or "DISPLAY" in os.environ
        frames = frames_in(f"mongodb://{quote(server.cmdline()[4], safe='')}/?journal=true", run)
        with running(tmp_path / "two", "review", "open", run, "--size", 5, "--reviewer", "two") as two:
            assert one.origin != two.origin
            assert one.token != two.token
            two.send(signal.SIGHUP)
            two.finish()
        one.send(signal.SIGSTOP)  # So that the edit is in the database alone.
        frames.update_one({"time_s": 3}, {"$pop": {"boxes.detections": 1}})
        server.kill()
        one.send(signal.SIGKILL)
    first, second = (
        {b.group for b in queue.boxes} for queue in Run.open(run).queues.read() if queue.purpose == "learning"
    )
    assert len(first) == len(second) == 5
    assert not first & second
    assert not verdicts_of(run)
    assert "not yet in the log: 1" in cli("review", "pull", run).stdout
    (verdict,) = verdicts_of(run)
    assert (verdict.time_s, verdict.class_id) == (3, None)
    assert verdict.box_id not in labels_of(run)
    assert "not yet in the log: 0" in cli("review", "pull", run).stdout


def test_a_users_own_server_is_used_and_left_clean_and_the_app_serves_only_its_own(conveyor, tmp_path):
    run = conveyor / "run"
    with mongod.local_server(tmp_path / "theirs") as uri:
        with running(tmp_path / "log", "review", "open", run, FIFTYONE_DATABASE_URI=uri) as app:
            assert not psutil.Process(app.process.pid).children()
            frames = frames_in(uri, run)
            media, other = (f"{app.origin}/{path}?token={app.token}" for path in ("media", "fiftyone"))
            assert status_of(f"{media}&filepath={frames.find_one()['filepath']}") == 200
            assert status_of(f"{media}&filepath={quote(str(run / 'run.json'))}") == 404
            assert status_of(other) == 200
            assert status_of(other, Host="elsewhere.invalid") == 403
            assert status_of(other, Origin="http://elsewhere.invalid") == 403
            frames.update_one({"time_s": 3}, {"$set": {"boxes.detections.0.tags": ["Reject"]}})
            app.send(signal.SIGTERM)
            app.finish()
        assert [verdict.class_id for verdict in verdicts_of(run)] == [None]
        assert not list(frames.database.datasets.find())


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can connect as another account.")
def test_another_account_on_the_machine_is_refused(conveyor, tmp_path):
    def status_for(user):
        os.seteuid(user)
        try:
            connection = socket.create_connection(("127.0.0.1", int(app.origin.split(":")[-1])))
        finally:
            os.seteuid(0)
        with connection:
            connection.sendall(f"GET /fiftyone?token={app.token} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            return int(connection.recv(100).split()[1])

    with running(tmp_path / "log", "review", "open", conveyor / "run") as app:
        assert (status_for(0), status_for(65534)) == (200, 403)


def test_the_database_stops_when_its_command_is_killed(conveyor, tmp_path):
    with running(tmp_path / "log", "review", "open", conveyor / "run") as app:
        server = server_of(app)
        app.send(signal.SIGKILL)
        assert wait_until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)


def test_without_a_working_mongod_the_message_gives_the_command(monkeypatch, tmp_path):
    (tmp_path / "mongod").write_text("#!/bin/sh\necho db version v4.4.1\n")
    (tmp_path / "mongod").chmod(0o755)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(mongod.importlib.util, "find_spec", lambda _: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="labelfactory review setup"):
        mongod.require_mongod()


def test_a_port_in_use_and_a_server_that_is_down_are_named(finished_conveyor, tmp_path, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"Port {port} is in use" in cli("review", "open", finished_conveyor / "run", "--port", port, code=2).stderr
        )
    uri = f"mongodb://me:hunter2@{quote(str(tmp_path / 'none.sock'), safe='')}"
    done = cli("review", "open", finished_conveyor / "run", code=2, env=os.environ | {"FIFTYONE_DATABASE_URI": uri})
    assert "unset FIFTYONE_DATABASE_URI" in done.stderr
    assert "hunter2" not in done.stderr
