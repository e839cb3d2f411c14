"""Learn all of CelebA's attributes at once, from your copy of the data set."""

import argparse

from skimbal import DCLClassifier
from skimbal.datasets import load_celeba
from skimbal.metrics import class_report

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="with list_attr_celeba.txt, list_eval_partition.txt and images")
parser.add_argument("--backbone", default="auto")
args = parser.parse_args()

train, test = load_celeba(args.folder, "train"), load_celeba(args.folder, "test")
model = DCLClassifier(backbone=args.backbone, random_state=0).fit(train.data, train.target)
print(class_report(test.target, model.predict(test.data), attribute_names=test.attribute_names))
