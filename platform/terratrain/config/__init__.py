"""Settings: their dataclasses, and how presets and overrides fill them."""
