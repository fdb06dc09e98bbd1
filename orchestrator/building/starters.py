"""`orchestrate init`: a small working backend, and a suite that runs it."""

from pathlib import Path

from orchestrator.building.signatures import header

STARTERS = Path(__file__).with_name("starters")


def write_starter(language: str, folder: Path) -> list[Path]:
    """Raises `FileExistsError`, before it writes anything, if a file is in the way."""
    sources = (path for path in sorted((STARTERS / language).iterdir()) if path.is_file())
    files = {folder / path.name: path.read_text() for path in sources}
    files[folder / "suite.yaml"] += (STARTERS / "cases.yaml").read_text()
    if language == "c":
        files[folder / "stridebench.h"] = header()
    if taken := [str(path) for path in files if path.exists()]:
        raise FileExistsError(f"{', '.join(taken)} would be overwritten; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        path.write_text(text)
    return list(files)
