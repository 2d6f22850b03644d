from types import SimpleNamespace

import pytest

from convsel.runtime.opencl import installation

UBUNTU = {"ID": "ubuntu", "ID_LIKE": "debian"}


@pytest.fixture
def remedy_on(monkeypatch):
    def remedy(system, machine, release=None, libc="glibc", intel=None, conda=False):
        def os_release():
            if release is None:
                raise FileNotFoundError
            return release

        described = SimpleNamespace(
            machine=lambda: machine, libc_ver=lambda: (libc, ""), freedesktop_os_release=os_release
        )
        monkeypatch.setattr(installation, "sys", SimpleNamespace(platform=system))
        monkeypatch.setattr(installation, "platform", described)
        monkeypatch.setattr(installation, "intel_runtime", lambda: intel)
        monkeypatch.setattr(installation, "_is_pyopencl_from_conda", lambda: conda)
        return installation.remedy()

    return remedy


@pytest.mark.parametrize(
    ("system", "machine", "details", "ending", "offers_pip"),
    [
        ("linux", "x86_64", {"release": UBUNTU}, "apt-get install pocl-opencl-icd", True),
        ("linux", "aarch64", {"release": UBUNTU}, "apt-get install pocl-opencl-icd", False),
        ("linux", "aarch64", {"release": {"ID": "fedora"}}, "dnf install pocl", False),
        ("linux", "x86_64", {"release": {"ID": "arch"}, "intel": "x.so"}, "-S pocl", False),
        ("linux", "x86_64", {"libc": ""}, "package of PoCL", False),
        ("linux", "x86_64", {"conda": True}, "conda-forge pyopencl pocl", False),
        ("darwin", "arm64", {}, "conda-forge pyopencl pocl", False),
        ("win32", "AMD64", {}, "pip install intel-opencl-rt", True),
        ("win32", "AMD64", {"intel": r"C:\a b.dll"}, r'"C:\a b.dll" /t REG_DWORD /d 0', False),
        ("win32", "ARM64", {}, "winget install 9NQPSL29BFFF", False),
    ],
)
def test_each_platform_gets_its_own_command(
    remedy_on, system, machine, details, ending, offers_pip
):
    text = remedy_on(system, machine, **details)
    assert text.endswith(ending) and ("pip install" in text) == offers_pip
