"""Each command on a small and a large input: the whole process, and the Python call alone.

Usage: timings.py PHOTO PAINTING. The command's own call is timed inside its process, from the
moment that the model is loaded.
"""

import os
import subprocess
import sys
import tempfile
import time

COMMANDS = [
    "class --model lenet",
    "filter --model lenet --layer conv3 --units all",
    "filter --layer conv3 --units 0",
    "filter --layer conv3",
    "filter --layer conv3 --units all",
    "filter --layer conv3 --units 0 --size 512",
    "neuron --layer fc1 --units 0",
    "class goldfish --model resnet50",
    "dream PHOTO --size 256",
    "dream PHOTO",
    "dream PHOTO --size 2048",
    "style PHOTO PAINTING --size 256",
    "invert PHOTO --model resnet50",
    "accentuate PHOTO --model resnet50 --class volcano",
    "predict PHOTO --model resnet50",
    "explain PHOTO --model resnet50",
    "activations PHOTO --model resnet50",
    "convolve PHOTO",
    "layers",
]
TIMED = """
import sys, time
from cnnviz_cli import app, options
load, start = options.ModelOptions.load, time.perf_counter()
def timed_load(*arguments):
    global start
    net, start = load(*arguments), time.perf_counter()
    return net
options.ModelOptions.load = timed_load
try:
    app.main()
finally:
    print(time.perf_counter() - start)
"""


def measure(words):
    """The process's seconds, the call's, and the peak memory in GB (as Linux counts it)."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-c", TIMED, *words], cwd=folder, stdout=subprocess.PIPE
        )
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, words
        return time.perf_counter() - start, float(printed.split()[-1]), usage.ru_maxrss * 1024 / 1e9


def main(photo, painting):
    files = {"PHOTO": os.path.realpath(photo), "PAINTING": os.path.realpath(painting)}
    print("| Command | Process | Call | Peak memory |\n| --- | --- | --- | --- |")
    for command in COMMANDS:
        figures = measure([files.get(word, word) for word in command.split()])
        print("| `{}` | {:.1f} s | {:.1f} s | {:.1f} GB |".format(command, *figures), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
