"""Support vector machines over stored bag vectors, with one class against the rest."""
