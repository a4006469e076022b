"""The HybridSVD paper's yardsticks."""
