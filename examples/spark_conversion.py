"""Convert a table on Spark. It needs the `spark` extra and Java 17.

python spark_conversion.py MODEL_DIRECTORY INPUT.parquet OUTPUT_DIRECTORY
"""

import sys

from pyspark.sql import SparkSession

import keras_fairpre as kf

model_directory, input_path, output_directory = sys.argv[1:]
spark = (
    SparkSession.builder.master("local[2]")
    .config("spark.driver.host", "127.0.0.1")
    .config("spark.driver.bindAddress", "127.0.0.1")
    .config("spark.ui.enabled", "false")
    .getOrCreate()
)
kf.convert_spark(model_directory, spark.read.parquet(input_path).repartition(5)).write.parquet(
    output_directory
)
spark.stop()
