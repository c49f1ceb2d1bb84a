import argparse
import importlib

ROWS = ("chaos", "recovery", "scale", "soak")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults")
    parser.add_argument("rows", nargs="+", choices=ROWS)
    for row in parser.parse_args().rows:
        importlib.import_module(f"benchmarks.faults.{row}").main()
