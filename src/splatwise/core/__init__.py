"""What every layer shares: models, cameras, geometry, numerical rules, errors and safe files."""
