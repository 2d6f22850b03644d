import pytest

from convsel import ArgumentError
from convsel.workloads.shape_files import MAX_ROWS, read_shapes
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
