from pathlib import Path

from fastapi.testclient import TestClient

from voidps import VoidConfiguration
from voidps.blocking import ModelParameterServer


def test_the_service_predicts_from_the_live_model(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import digits
    from serve_digits import create_app

    (images, labels), (test_images, test_labels) = digits.split_digits()
    config = VoidConfiguration(master="127.0.0.1:0", drivers={"averaging": {"frequency": 10}})
    with TestClient(create_app(config)) as client:

        def predict(image):
            return client.post("/predict", json={"pixels": (image * 16).tolist()})

        assert predict(images[0]).status_code == 503
        params, address = digits.new_network(), client.get("/job").json()["address"]
        with ModelParameterServer(config.replace(master=address), params) as worker:
            for _ in range(60):
                digits.train_step(params, images[:500], labels[:500], 0.2)
                worker.sync()
            answers = [predict(image).json() for image in test_images[:20]]
    assert {answer["steps"] for answer in answers} == {60}
    assert sum(a["digit"] == label for a, label in zip(answers, test_labels, strict=False)) >= 16
