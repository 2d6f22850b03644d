import pytest

from convsel import ArgumentError
from convsel.workloads.shape_files import MAX_ROWS, read_shapes, read_table
from tests.cases import DATA, ROOT

CLEAN = "set,in_channels,height,width,out_channels,kernel_h,kernel_w,stride_w,stride_h\n"
CLEAN += "réseau,3,8,9,4,3,2,1,2\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "shapes.csv").write_bytes(text.encode(encoding))
    return read_shapes(tmp_path / "shapes.csv")


def test_the_shipped_files_read():
    paths = [ROOT / f"benchmarks/shapes/{name}.csv" for name in ("large_kernels", "networks")]
    paths.append(DATA / "acl_shapes.csv")
    assert [len(read_shapes(path)) for path in paths] == [14, 83, 147]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace(",", ";").replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        ("```\n" + CLEAN.replace(",8,", ",8.00E+00,") + "```", "utf-8"),
        (CLEAN.replace("_h\n", "_h,count,remarks\n").replace(",2\n", ",2,1.0,new\n"), "utf-8"),
        ("My layers,,\n\n" + CLEAN.replace("in_channels", " In Channels ") + ",,,\n\n", "utf-8"),
    ],
)
def test_files_as_spreadsheets_save_them(tmp_path, text, encoding):
    (shape,) = read(tmp_path, text, encoding)
    assert shape.name == "réseau"
    assert str(shape.problem).startswith("src=1x3x8x9 filters=4x3x2 stride=2x1 ")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        (CLEAN.replace("stride_w", "batch_size"), "lacks the column stride_w"),
        (CLEAN.replace("height", "batch"), "lacks the column height"),
        (CLEAN.replace("stride_h", "stride"), "unknown column 'stride'"),
        (CLEAN.replace("stride_h", "width"), "width twice"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN.replace(",8,", ",eight,"), "line 2: height"),
        (CLEAN.replace(",1,2", ",2"), "line 2: it has 8 cells"),
        (CLEAN + "Total,3,8,9,4,3,2,1,2", "line 3: .* totals"),
        (CLEAN + "a,3,8,9,4,3,2,1,2\n" * MAX_ROWS, "limit"),
    ],
    ids=range(10),
)
def test_bad_files_name_the_cause(tmp_path, text, cause):
    with pytest.raises(ArgumentError, match=cause):
        read(tmp_path, text)


ROW = "b,3,8,9,4,3,2,1,2\n"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('"' + ROW, "quote"),
        (ROW.replace(",2\n", ',"2\n'), "quote"),
        (ROW.replace("8", "eight"), "height"),
        (ROW.replace("8", '"8,000"'), "thousands"),
        ("b,3,8\n", "3 cells"),
    ],
)
@pytest.mark.parametrize("after", ["", ROW + ROW.replace("b", '"b"')])
def test_a_bad_row_costs_that_row_only(bad, cause, after):
    found = read_table(CLEAN + bad + after, "shapes.csv")
    assert len(found.entries) == 1 + after.count("\n")
    ((name, reason, unread),) = (vars(each).values() for each in found.skipped)
    assert name == "line 3" and cause in reason and unread


@pytest.mark.parametrize("cell", ['"1,024"', "1.024", "1 024", "1'024"])
def test_thousands_may_be_grouped(tmp_path, cell):
    assert read(tmp_path, CLEAN.replace(",9,", f",{cell},"))[0].problem.width == 1024


def test_a_cell_may_span_lines_and_a_header_may_repeat():
    found = read_table(CLEAN + ROW.replace("b", '"two,\nlines"') + CLEAN, "shapes.csv")
    assert [each.name for each in found.entries] == ["réseau", "two,\nlines", "réseau"]
    assert not found.skipped


@pytest.mark.parametrize(
    ("column", "plain", "other"),
    [("transposed", "0", "TRUE"), ("direction", "fwd", "bwd_d"), ("type", "f32", "bf16")],
)
def test_another_form_is_named_as_unsupported(column, plain, other):
    text = f"{column},{CLEAN.splitlines()[0]}\n{plain},{ROW}{other},{ROW}"
    found = read_table(text, "shapes.csv")
    assert len(found.entries) == 1 and [each.unread for each in found.skipped] == [False]


def test_ceil_rounding_adds_trailing_pads():
    (entry,) = read_table(f"rounding,{CLEAN.splitlines()[0]}\nceil,{ROW}", "shapes.csv").entries
    assert (entry.problem.pad_bottom, entry.problem.pad_right) == (1, 0)
