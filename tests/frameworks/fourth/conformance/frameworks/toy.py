from .adapter import Adapter


class Toy(Adapter):
    title = "Toy"
    fixture = "toy"
    array_modules = ("toy",)

    def inspect(self, toy):
        yield {"cuda_build": True, "cuda": "12.4", "cubins": ["80"], "loader": {"method": "own", "missing": {}}}

    def train(self, toy, optimizer):
        return [[toy.HALF] * 2] * 2

    def load(self):
        import toy

        return toy

    # No check of this framework asks for these.
    gpu_count = placement = differentiate = convolution = None


ADAPTER = Toy()
