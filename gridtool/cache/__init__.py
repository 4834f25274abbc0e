"""Tiers, policies, and all else that lives in the cache folder."""
