"""Downstream models, and the measurements that give a verdict."""
