"""Run every notebook from top to bottom, in an empty folder. Any error fails the run."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="default: all of them")
    parser.add_argument("--update", action="store_true", help="store the new output in the files")
    args = parser.parse_args()
    # One folder for all, so that later notebooks find the model that the first one trained.
    with tempfile.TemporaryDirectory() as folder:
        # Socket files, where there are any, keep the kernel off the network.
        sockets = {"transport": "ipc", "ip": f"{folder}/kernel"} if os.name == "posix" else {}
        config = Config({"KernelManager": sockets})
        for path in args.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
            notebook, start = nbformat.read(path, as_version=4), time.monotonic()
            client = NotebookClient(
                notebook, config=config, timeout=900, record_timing=False, coalesce_streams=True
            )
            # What the framework's C++ logs as it starts goes to this terminal, not into the cells.
            client.extra_arguments = ["--IPKernelApp.capture_fd_output=False"]
            client.execute(cwd=folder)
            if args.update:
                notebook.metadata.pop("widgets", None)
                nbformat.write(notebook, path)
            print(f"{path.name}: {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
