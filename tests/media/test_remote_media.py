"""Media behind URLs, with an S3 server on loopback."""

import os

import boto3
import fsspec
import pytest
from footage import belt_with
from moto.server import ThreadedMotoServer
from results import boxes_of, dataset_files, run_on

from labelfactory.core.errors import InputError
from labelfactory.core.remote import RemoteFile
from labelfactory.media.sources import find_media


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    settings = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "EC2_METADATA_DISABLED": "true"}
    settings |= {"ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}", "DEFAULT_REGION": "us-east-1"}
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    yield boto3.Session().resource("s3").create_bucket(Bucket="plant")
    server.stop()


def test_media_on_s3_gives_the_same_run_as_on_disk(bucket, conveyor, finished_conveyor, cli):
    belt_with(("gear", 60, 40))[0].save(conveyor / "media" / "día 1.JPG")
    for path in (conveyor / "media").iterdir():
        bucket.upload_file(path, f"line 3/{path.name}")
    bucket.put_object(Key="line 3/notes.txt", Body=b"no media")
    for folder in ("evidence/*/shards", "dataset/images/*"):
        for path in (conveyor / "run").glob(f"{folder}/*"):
            path.unlink()
    cli("expand", "s3://plant/line 3/", "--templates", conveyor / "templates", "--out", conveyor / "run")
    from_s3 = boxes_of(conveyor / "run"), dataset_files(conveyor / "run")
    cli("export", conveyor / "run", "--format", "voc", "--out", conveyor / "voc")
    assert (
        "Nothing is at"
        in cli(
            "expand", "s3://plant/none", "--templates", conveyor / "templates", "--out", conveyor / "run", code=2
        ).stderr
    )
    for path in (conveyor / "run").glob("evidence/*/shards/*"):
        path.unlink()
    run_on(conveyor)
    assert from_s3 == (boxes_of(conveyor / "run"), dataset_files(conveyor / "run"))
    assert len(from_s3[0]["images"]) == len(boxes_of(finished_conveyor / "run")["images"]) + 1


def test_urls_are_searched_and_named_as_folders_are(tmp_path):
    store = fsspec.filesystem("memory")
    names = ["a/0001.mp4", "b/0001.mp4", "b/._x.jpg", "b/out/.labelfactory-output", "b/out/1.jpg", "b/deep/2.PNG"]
    store.pipe({f"/{tmp_path.name}/{name}": b"x" for name in names})
    found = find_media(
        [
            f"memory://{tmp_path.name}/a/0001.mp4",
            f"MEMORY://{tmp_path.name}/b",
            f"memory:///{tmp_path.name}//b/0001.mp4",
        ]
    )
    assert [file.name for file in found] == ["a/0001.mp4", "b/0001.mp4", "deep/2.PNG"]


def test_a_read_that_fails_midway_is_not_stored_as_an_unreadable_frame(conveyor, monkeypatch, tmp_path):
    url, opened = f"memory://{tmp_path.name}/conveyor.mp4", RemoteFile.open
    fsspec.filesystem("memory").pipe(url, (conveyor / "media" / "conveyor.mp4").read_bytes())
    for path in (conveyor / "run").glob("evidence/*/shards/*"):
        path.unlink()

    def open_failing(self, mode):
        file = opened(self, mode)
        file.raw._file = fsspec.open(conveyor / "media" / "conveyor.mp4").open()
        read = file.raw._file.read
        file.raw._file.read = lambda size: (
            1 / 0 if 90_000 < file.raw._file.tell() < 120_000 and size < 40_000 else read(size)
        )
        return file

    with monkeypatch.context() as patch:
        patch.setattr(RemoteFile, "open", open_failing)
        with pytest.raises(InputError, match="No frame could be processed"):
            run_on(conveyor, url)
    assert run_on(conveyor, url).result.total.frames == 12


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("ftp://me:secret@127.0.0.1/a.mp4", "password"),
        ("https://127.0.0.1/a.mp4?key=secret", "query"),
        ("s4://a/b", "not known"),
    ],
)
def test_an_unusable_url_is_refused_and_its_password_is_not_repeated(cli, finished_conveyor, tmp_path, url, message):
    said = cli("expand", url, "--templates", finished_conveyor / "templates", "--out", tmp_path / "run", code=2).stderr
    assert message in said
    assert "secret" not in said


def test_a_url_is_no_run_folder(cli, finished_conveyor, tmp_path):
    job = ["expand", finished_conveyor / "media", "--templates", finished_conveyor / "templates"]
    assert "cannot be a URL" in cli(*job, "--out", "s3://plant/run", code=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())
