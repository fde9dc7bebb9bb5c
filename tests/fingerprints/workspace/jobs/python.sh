python3 tools/main.py --size "$SIZE"
python3 -m tools.helper
python3 -c "import tools.helper"
