"""Run the examples, and save their plots in docs/pictures/ as small PNG files.

Usage: python docs/build_gallery.py [NAME ...], where NAME is an example's file name without ".py".
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

EXAMPLE_DIRECTORY = Path(__file__).resolve().parents[1] / "examples"
OUTPUT_DIRECTORY = Path(__file__).resolve().parent / "pictures"
MAX_SIZE = 1000, 1000  # pixels
COLOR_COUNT = 64  # a palette keeps each file under about 40 kB


def save_example_plot(name):
    """Run one example. If it saves a plot, store a reduced copy under the example's name."""
    with TemporaryDirectory() as working_directory:
        command = [sys.executable, EXAMPLE_DIRECTORY / f"{name}.py"]
        subprocess.run(command, cwd=working_directory, check=True)
        for plot_path in Path(working_directory).glob("*.png"):
            image = Image.open(plot_path).convert("RGB")
            image.thumbnail(MAX_SIZE)
            image = image.quantize(COLOR_COUNT, Image.Quantize.FASTOCTREE)
            image.save(OUTPUT_DIRECTORY / f"{name}.png", optimize=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(path.stem for path in EXAMPLE_DIRECTORY.glob("*.py")):
        print(f"{name}:", flush=True)
        save_example_plot(name)
