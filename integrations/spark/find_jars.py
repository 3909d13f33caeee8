"""Prints the folder of Spark's jars: the one given, or else that of this Python's pyspark."""

import importlib.util
import sys
from pathlib import Path

if sys.argv[1]:
    folder = Path(sys.argv[1]).resolve()
elif (spec := importlib.util.find_spec("pyspark")) and spec.origin:
    folder = Path(spec.origin).parent / "jars"
else:
    sys.exit(f"{sys.executable} has no pyspark; install it, or set -Dspark_jars=$SPARK_HOME/jars")
if not any(folder.glob("spark-core_2.13-4.[1-9]*.jar")):
    sys.exit(f"{folder} does not hold the jars of Spark 4.1 or a later 4.x")
print(folder)
