from pathlib import Path

assert float(Path(__file__).with_name("thresholds.yaml").read_text().split()[1]) < 0.9
