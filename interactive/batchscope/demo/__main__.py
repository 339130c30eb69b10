"""`python -m batchscope.demo`: trains the first notebook's detector in a terminal."""

import argparse

import batchscope as bs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m batchscope.demo", description="Train YOLOv3 on digits.")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--folder", help="keep the run in this folder, and resume it if it is there already")
    options = parser.parse_args()

    data = bs.demo.digits()
    train, val = bs.detection.load(data, "train"), bs.detection.load(data, "val")
    augment = [bs.detection.transforms.Crop(least=0.8)]  # no flip: a mirrored digit is not a digit
    task = bs.detection.yolov3(train, val, backbone="tiny", width=0.25, size=128, augment=augment)
    folder = options.folder
    run = bs.Run(task, epochs=options.epochs, batch_size=16, lr=0.014, folder=folder, resume=bool(folder))
    try:
        run.train()
    except KeyboardInterrupt:
        parser.exit(130, f"Paused at step {run.step:,}. To resume, add: --folder {run.folder}\n")
    scores = ", ".join(f"{name} {value:.3f}" for name, value in run.evaluate().items())
    print(f"On the held-out digits: {scores}. The run is in {run.folder}.")


if __name__ == "__main__":
    main()
