from file_builders import encode_image, make_rgb
from pycocotools import mask as coco_mask
from toy_inputs import make_depth


def test_predict_returns_coco_file_of_one_image(client):
    files = {"photo": ("a.png", encode_image(make_rgb())), "depth": encode_image(make_depth())}
    response = client.post("/v1/predict", files=files, data={"output": "coco"})
    assert response.headers["content-type"] == "application/json"
    (image,), (annotation,) = response.json()["images"], response.json()["annotations"]
    assert (image["id"], image["width"], image["height"]) == (annotation["image_id"], 64, 48)
    assert image["file_name"] == "a.png"
    assert coco_mask.toBbox(annotation["segmentation"]).tolist() == [40, 28, 20, 16]
