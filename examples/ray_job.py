"""python ray_job.py MODEL IN.jsonl OUT_FOLDER [WORKERS]: answers the "prompt" of each line.

It starts Ray on this machine, or joins the cluster that RAY_ADDRESS names.
"""

import sys

import ray.data

import gemlet.ray

model, source, destination = sys.argv[1:4]
workers = int(sys.argv[4]) if len(sys.argv) > 4 else 1

answers = gemlet.ray.generate(ray.data.read_json(source, lines=True), model, workers=workers, max_tokens=512)
answers.write_parquet(destination)
