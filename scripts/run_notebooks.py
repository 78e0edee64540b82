"""Execute the notebooks in a scratch folder. With --save, keep their outputs."""

import argparse
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path)
    parser.add_argument("--save", action="store_true")
    arguments = parser.parse_args()
    for path in arguments.notebooks or sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        with tempfile.TemporaryDirectory() as folder:
            place = {"metadata": {"path": folder}}
            NotebookClient(notebook, timeout=1200, record_timing=False, resources=place).execute()
        if arguments.save:
            nbformat.write(notebook, path)
        print(f"{path.name} ran")


if __name__ == "__main__":
    main()
