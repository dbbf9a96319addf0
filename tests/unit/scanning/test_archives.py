"""Compressed files and archives."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from m3gate.scanning import archives
from m3gate.system.outcome import InputError
from scan_samples import (
    CRASH,
    ERROR_LINE,
    NAN_TEXT,
    READY,
    STATS_LINE,
    build_events,
    format_stream,
    get_outcome,
    list_findings,
    scan,
    scan_content,
)


def build_tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return buffer.getvalue()


BUILDERS = {
    "tar": build_tar,
    "tar.gz": lambda members: gzip.compress(build_tar(members)),
    "tar.bz2": lambda members: bz2.compress(build_tar(members)),
    "tar.xz": lambda members: lzma.compress(build_tar(members)),
    "zip": build_zip,
    "nested.zip": lambda members: build_zip([("inner.tgz", gzip.compress(build_tar(members)))]),
}
TWO_LOGS = build_tar([("a.log", READY.encode()), ("b.log", READY.encode())])
TWO_LOGS_END_OFFSET = 4 * tarfile.BLOCKSIZE


@pytest.mark.parametrize("suffix", BUILDERS)
def test_members_are_scanned_and_named(tmp_path, suffix):
    def scan_archive(text):
        members = [("a.log", READY.encode()), ("b/chat.sse", format_stream(build_events(text)).encode())]
        return scan_content(tmp_path, BUILDERS[suffix](members), f"run.{suffix}")

    assert get_outcome(scan_archive("fine")) == "PASS"
    (finding,) = scan_archive(NAN_TEXT).findings
    assert finding.path.startswith(f"{tmp_path}/run.{suffix}/")
    assert finding.path.endswith("/b/chat.sse")


def test_archived_results_are_read_as_on_disk(stored):
    files = [path for path in stored.rglob("*") if path.is_file()]
    content = build_tar((str(path.relative_to(stored.parent)), path.read_bytes()) for path in files)
    report = scan_content(stored.parent, content, "results.tar")
    assert (get_outcome(report), report.checked) == ("PASS", scan(stored).checked)


@given(st.integers(tarfile.BLOCKSIZE, TWO_LOGS_END_OFFSET))
def test_a_truncated_tar_never_passes(tmp_path_factory, length):
    assert (
        get_outcome(scan_content(tmp_path_factory.getbasetemp(), TWO_LOGS[:length], "truncated.tar")) == "INCONCLUSIVE"
    )


@pytest.mark.parametrize("content", [TWO_LOGS.replace(b"b.log", b"c.log"), TWO_LOGS * 2], ids=["checksum", "appended"])
def test_members_that_tarfile_would_skip_do_not_pass(tmp_path, content):
    assert get_outcome(scan_content(tmp_path, content, "a.tar")) == "INCONCLUSIVE"


@pytest.mark.parametrize("build", [build_tar, build_zip])
def test_a_member_outside_the_archive_is_rejected(tmp_path, build):
    with pytest.raises(InputError, match="outside"):
        scan_content(tmp_path, build([("../escaped.log", READY.encode())]))


def test_a_later_member_does_not_replace_a_faulty_one(tmp_path):
    with pytest.raises(InputError, match="two members"):
        scan_content(tmp_path, build_tar([("a.log", CRASH.encode()), ("a.log", READY.encode())]))


@pytest.mark.parametrize("suffix", ["tar.gz", "zip", "nested.zip", "log.bz2"])
def test_a_decompression_bomb_is_rejected(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(archives, "MIN_EXPANDED_BYTES", 1 << 19)
    monkeypatch.setattr(archives, "MAX_EXPANSION_RATIO", 2)
    content = READY.encode() * 15_000
    compressed = bz2.compress(content) if suffix == "log.bz2" else BUILDERS[suffix]([("a.log", content)])
    with pytest.raises(InputError, match=f"bomb.{suffix}: expands to more than"):
        scan_content(tmp_path, compressed, f"bomb.{suffix}")


def test_deep_nesting_is_rejected(tmp_path):
    content = READY.encode()
    for _ in range(5):
        content = build_zip([("inner", content)])
    with pytest.raises(InputError, match="nested"):
        scan_content(tmp_path, content)


@pytest.mark.parametrize("line_count", [0, 30000])
def test_a_truncated_gzip_keeps_the_findings_before_the_truncation(scan_log_text, line_count):
    report = scan_log_text(gzip.compress((READY + STATS_LINE * line_count + ERROR_LINE).encode())[:-8])
    assert list_findings(report) == [("serving_error", line_count + 2, 1)]
    assert "truncated" in report.incomplete[0]
