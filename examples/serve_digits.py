"""A web service that hosts a job's master, and predicts with the model while workers train it.

    uvicorn --app-dir examples serve_digits:app
    voidps node configs/digits.yaml --role worker     # three times

POST /predict takes {"pixels": [64 values from 0 to 16]}. GET /job shows the job's figures.
"""

import asyncio
import contextlib
from pathlib import Path
from typing import Annotated

import numpy as np
from digits import forward
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field

from voidps import ModelParameterServer, VoidConfiguration

JOB = Path(__file__).parent.parent / "configs" / "digits.yaml"


class Image(BaseModel):
    pixels: Annotated[list[float], Field(min_length=64, max_length=64)]


def create_app(config):
    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with ModelParameterServer(config, is_master=True) as app.state.master:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.post("/predict")
    async def predict(image: Image):
        try:
            # A large model is better copied now and then by one task, than for each request.
            params = await asyncio.wait_for(app.state.master.snapshot(), 1)
        except TimeoutError:
            raise HTTPException(503, "no worker has brought a model yet") from None
        _, scores = forward(params, np.array([image.pixels], np.float32) / 16)
        return {"digit": int(scores.argmax()), "steps": app.state.master.total_steps}

    @app.get("/job")
    async def job():
        return app.state.master.stats

    return app


app = create_app(VoidConfiguration.from_yaml(JOB))
