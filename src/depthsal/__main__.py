"""The entry point of `python -m depthsal`, which `torchrun -m` and `accelerate launch -m` use."""

from depthsal.cli.main import main

if __name__ == "__main__":
    main()
