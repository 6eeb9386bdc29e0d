"""Draws the picture that the gallery shows for each task with a pretrained model, if it has none yet."""

from contextlib import closing

import zoo
from zoo.browser.catalogue import PREVIEW
from zoo.browser.stage import Stage, as_jpeg
from zoo.locate import pretrained_models

WIDTH = 360
LONGEST = 150

if __name__ == "__main__":
    drawn = {model.env for model in pretrained_models() if (model.path / PREVIEW).exists()}
    for model in pretrained_models():
        if model.env in drawn:
            continue
        with closing(Stage(zoo.load(model.path))) as stage:
            stage.restart(0)
            steps = next((step for step in range(LONGEST) if stage.step(None) or stage.is_over), LONGEST)
            stage.restart(0)
            for _ in range(steps * 2 // 3):
                stage.step(None)
            (model.path / PREVIEW).write_bytes(as_jpeg(stage.camera.picture(), WIDTH))
        drawn.add(model.env)
