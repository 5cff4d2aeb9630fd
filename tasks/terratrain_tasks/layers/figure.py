from matplotlib.figure import Figure


def titled_figure(title: str, synthetic: object, size: tuple[float, float]) -> Figure:
    """Its title stays text, and says so if the data is synthetic."""
    figure = Figure(figsize=size)
    figure.suptitle(title + " (synthetic data)" * bool(synthetic), parse_math=False)
    return figure
