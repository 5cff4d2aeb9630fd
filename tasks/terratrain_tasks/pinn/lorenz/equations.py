from typing import Any


def tendencies(x: Any, y: Any, z: Any, sigma: Any, rho: Any, beta: Any) -> tuple[Any, Any, Any]:
    """Of numbers, arrays or tensors."""
    return sigma * (y - x), x * (rho - z) - y, x * y - beta * z
