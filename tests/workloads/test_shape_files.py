import pytest

from convsel import ArgumentError, ConvProblem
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
    ("columns", "cells", "words"),
    [
        ("transposed,output_padding_h,output_pad_w", "TRUE,1,0", "transposed output_pad=1x0"),
        ("direction", "bwd_d", "input_gradient"),
        ("direction", "Backward weights", "weight_gradient"),
        ("gradient,type", "weight,bfloat16", "weight_gradient type=bf16"),
        ("padding_mode,residual", "reflect,yes", "border=reflect residual"),
        ("direction,transposed,order,depthwise", "fwd,0,3,no", ""),
    ],
)
def test_columns_state_every_form_and_empty_cells_the_plain_one(columns, cells, words):
    empty = "," * (columns.count(",") + 1)
    text = f"{columns},{CLEAN.splitlines()[0]}\n{cells},{ROW}{empty}{ROW}"
    other, plain = (each.problem for each in read_table(text, "shapes.csv").entries)
    assert plain == ConvProblem.parse(ours := "src=1x3x8x9 filters=4x3x2 stride=2x1")
    assert other == ConvProblem.parse(f"{ours} {words}")


def test_a_table_may_hold_volumes_and_planes():
    header = f"depth,kernel_d,stride_d,out_d,{CLEAN.splitlines()[0]}"
    found = read_table(f"{header}\n7,3,2,3,{ROW},,,,{ROW}7,,,,{ROW}7,3,2,5,{ROW}", "shapes.csv")
    assert [each.problem.dst_shape for each in found.entries] == [(1, 4, 3, 3, 8), (1, 4, 3, 8)]
    assert ["kernel_d" in each.reason for each in found.skipped] == [True, False]
    for wrong, cause in (("remark", "lacks the column stride_d"), ("strid_d", "is it stride_d")):
        with pytest.raises(ArgumentError, match=cause):
            read_table(f"{header.replace('stride_d', wrong)}\n7,3,2,3,{ROW}", "shapes.csv")


def test_a_direction_that_names_no_single_pass_is_unread():
    found = read_table(f"direction,{CLEAN.splitlines()[0]}\nbackward,{ROW}", "shapes.csv")
    assert found.skipped[0].unread and "input_gradient" in found.skipped[0].reason


def test_ceil_rounding_adds_trailing_pads():
    (entry,) = read_table(f"rounding,{CLEAN.splitlines()[0]}\nceil,{ROW}", "shapes.csv").entries
    assert (entry.problem.pad_bottom, entry.problem.pad_right) == (1, 0)


@pytest.mark.parametrize("name", ["畳み込み", "Δ→Ω", "größe"])
def test_utf_8_is_never_taken_for_a_code_page(tmp_path, name):
    rows = "".join(f"{name}{k},4,8,8,64,{k},{k}\n" for k in (1, 3, 5))
    shapes = read(tmp_path, "name,in_channels,height,width,out_channels,kernel_h,kernel_w\n" + rows)
    assert [shape.name for shape in shapes] == [f"{name}{k}" for k in (1, 3, 5)]
