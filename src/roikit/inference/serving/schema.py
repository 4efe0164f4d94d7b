"""The server's requests and replies. OpenAPI is derived from these."""

from typing import Any, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field


class Options(BaseModel):
    """The options of `Detector.predict`. One that is left out takes the server's value."""

    model_config = ConfigDict(extra="forbid")  # a misspelt option must not pass unnoticed

    min_score: float | None = Field(None, ge=0, le=1, description="The least score")
    nms_iou: float | None = Field(None, ge=0, le=1, description="The threshold of NMS")
    max_detections: int | None = Field(None, ge=1, description="The most in an image")
    only: list[str] | None = Field(None, description="Keep only these classes")
    tile: int | None = Field(None, ge=0, lt=2**31, description="Side of tiles; 0 for one pass")

    def given(self) -> dict[str, Any]:
        return self.model_dump(include=set(Options.model_fields), exclude_none=True)


class Upload(Options):
    """An image. Options may come as fields beside it, or in the query."""

    image: UploadFile
    picture: bool = Field(False, description="Return the image too, as the server decoded it")


class Detection(BaseModel):
    class_name: str = Field(alias="class")
    score: float
    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2 in pixels")


class Row(BaseModel):
    """One row of `roikit predict --json`."""

    image: str = Field(description="The uploaded file's name")
    width: int = Field(description="Of the upright image")
    height: int
    detections: list[Detection] = Field(description="Best first")
    picture: str | None = Field(None, description="If it was asked for, a JPEG's data URL")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    version: str = Field(description="Of roikit")
    classes: list[str]
    min_score: float = Field(description="The threshold for a request that gives none")
    class_min_scores: dict[str, float] = Field(description="Those of classes that have their own")
    colours: list[str] = Field(description="In which each class is drawn")
    max_bytes: int = Field(description="The limit on a request's body")
    max_pixels: int = Field(description="The limit on an image")


class Refusal(BaseModel):
    detail: str = Field(description="The cause")
