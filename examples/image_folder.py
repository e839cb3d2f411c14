"""Learn from a folder with a subfolder of images for each class, and save the model."""

import argparse

from sklearn.model_selection import train_test_split

import skimbal
from skimbal.datasets import load_image_folder
from skimbal.metrics import class_report

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("model", help="the file to write")
args = parser.parse_args()

images = load_image_folder(args.folder)
paths, test_paths, y, y_test = train_test_split(
    images.data, images.target, stratify=images.target, random_state=0
)
skimbal.save(skimbal.DCLClassifier(random_state=0).fit(paths, y), args.model)
print(class_report(y_test, skimbal.load(args.model).predict(test_paths)))
