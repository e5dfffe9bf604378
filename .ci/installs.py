"""Install a wheel and a git URL into clean environments, and run the README's examples."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*command: object, cwd: Path) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def try_install(url: str, folder: Path) -> None:
    readme = (ROOT / "README.md").read_text("utf-8")
    code, shown = (
        "".join(re.findall(rf"```{kind}\n(.*?)```", readme, re.DOTALL))
        for kind in ("python", "text")
    )
    folder.mkdir()
    run(sys.executable, "-m", "venv", "env", cwd=folder)
    python = folder / "env" / "bin" / "python"
    run(python, "-m", "pip", "install", "--quiet", f"loglin[plot] @ {url}", cwd=folder)
    printed = run(python, "-c", code, cwd=folder)
    if printed.split() != shown.split() or not (folder / "strengths.png").exists():
        sys.exit(f"From {url}, the examples printed:\n{printed}")
    print(f"The examples run from the {folder.name}.")


def snapshot(repository: Path) -> str:
    """The URL of a repository of the files as they stand, committed or not."""
    run("git", "init", "--quiet", "--bare", repository, cwd=ROOT)
    git = "git", f"--git-dir={repository}", f"--work-tree={ROOT}"
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=CI", "-c", "user.email=", "commit", "--message=Snapshot", cwd=ROOT)
    # Older versions of pip refuse a URL with no host.
    return f"git+file://localhost{repository}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, cwd=scratch)
        try_install(next(scratch.glob("*.whl")).as_uri(), scratch / "wheel")
        try_install(snapshot(scratch / "loglin.git"), scratch / "repository")
