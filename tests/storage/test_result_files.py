"""Which existing files `evaluate` replaces without --overwrite."""

import pytest

from slotwise_runtime.errors import UserError
from slotwise_runtime.reports import destination

RELEASED_CSV = "policy,preference,urllc_score,urllc_score_ci95\ntdma,,0.75,0.0\n"
RELEASED_HTML = '<!doctype html>\n<meta name="generator" content="slotwise 0.1.0">\n</html>'


@pytest.mark.parametrize("text", [RELEASED_CSV, RELEASED_HTML])
def test_unedited_result_is_replaced(tmp_path, text):
    (tmp_path / "result").write_text(text)
    for _ in range(2):
        destination.write(tmp_path / "result", text, overwrite=False)


@pytest.mark.parametrize(
    "text",
    [
        "policy,preference,owner\nmoq,0.5,me\n",
        "policy,preference,urllc_score,urllc_score_ci95\n",
        "policy,preference,urllc_score,urllc_score_ci95,cost\ntdma,,0.75,0.0,1.5\n",
        RELEASED_CSV + "check this\n",
        RELEASED_CSV.replace("0.0", "0"),
        RELEASED_HTML + "my notes",
    ],
)
def test_similar_file_requires_overwrite(tmp_path, text):
    (tmp_path / "plan").write_text(text)
    with pytest.raises(UserError, match="not an unedited result"):
        destination.check({"--csv": tmp_path / "plan"}, overwrite=False)
    destination.check({"--csv": tmp_path / "plan"}, overwrite=True)


def test_edited_value_requires_overwrite(tmp_path):
    destination.write(tmp_path / "result", RELEASED_CSV, overwrite=False)
    (tmp_path / "result").write_text(RELEASED_CSV.replace("0.75", "0.76"))
    with pytest.raises(UserError, match="not an unedited result"):
        destination.check({"--csv": tmp_path / "result"}, overwrite=False)


def test_report_with_the_suffix_of_another_format_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"a report is HTML, not \.pdf"):
        destination.check({"--report": tmp_path / "fig.pdf"}, overwrite=True)
