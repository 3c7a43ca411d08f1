"""Support vector machines over stored bag vectors: hinge loss, one class against the rest."""
