import importlib
import sys

COMMANDS = {
    "fixed": "infx.bench.fixed",
    "agentic": "infx.bench.agentic",
    "eval": "infx.bench.accuracy",
    "video": "infx.bench.video",
}

importlib.import_module(COMMANDS[sys.argv[1]])
