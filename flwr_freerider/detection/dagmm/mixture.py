"""DAGMM's Gaussian mixture: the paper's equations 9 and 10, and their gradient.

Features come in units of the smallest difference that should count, so the jitter that keeps a
covariance of few or identical samples invertible is the identity.
"""

from dataclasses import dataclass

import numpy as np

VARIANCE_PENALTY = 0.005  # λ2 in Zong et al. (2018)
ENERGY_WEIGHT = 0.1  # λ1


@dataclass(frozen=True)
class Mixture:
    weights: np.ndarray  # (components,)
    means: np.ndarray  # (components, features)
    covariances: np.ndarray  # (components, features, features), jitter included

    @classmethod
    def estimate(cls, z: np.ndarray, membership: np.ndarray) -> "Mixture":
        """Equation 9."""
        mass = membership.sum(axis=0)
        shares = (membership / mass).T
        means = shares @ z
        offsets = z - means[:, None]
        scatter = (offsets * shares[:, :, None]).mT @ offsets
        return cls(mass / len(z), means, scatter + np.eye(z.shape[1]))

    def energy(self, z: np.ndarray) -> np.ndarray:
        """Equation 10."""
        return np.asarray(-np.logaddexp.reduce(self._log_joint(z), axis=0))

    def gradients(self, z: np.ndarray, membership: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of λ1·mean(energy) + λ2·Σ 1/diag(Σ), by the `z` and `membership` that made it."""
        count, features = z.shape
        log_joint = self._log_joint(z)
        blame = np.exp(log_joint - np.logaddexp.reduce(log_joint, axis=0)) * ENERGY_WEIGHT / count
        precision = np.linalg.inv(self.covariances)
        offsets = z - self.means[:, None]
        pulls = offsets @ precision
        blamed_pulls = blame[:, :, None] * pulls
        total = blame.sum(axis=1)

        by_mean = -blamed_pulls.sum(axis=1)[:, None]
        by_covariance = (total[:, None, None] * precision - blamed_pulls.mT @ pulls) / 2
        variances = np.diagonal(self.covariances, axis1=1, axis2=2)
        by_covariance -= VARIANCE_PENALTY * np.eye(features) / variances[:, None] ** 2

        mass = (self.weights * count)[:, None]
        stretched = offsets @ by_covariance
        through_moments = (membership.T / mass)[:, :, None] * (by_mean + 2 * stretched)
        scatter = (by_covariance * (self.covariances - np.eye(features))).sum(axis=(1, 2))
        by_membership = np.vecdot(by_mean + stretched, offsets) - (scatter + total)[:, None]
        return (blamed_pulls + through_moments).sum(axis=0), (by_membership / mass).T

    def _log_joint(self, z: np.ndarray) -> np.ndarray:
        lower = np.linalg.cholesky(self.covariances)
        whitened = (z - self.means[:, None]) @ np.linalg.inv(lower).mT
        log_volume = np.log(np.diagonal(lower, axis1=1, axis2=2) * np.sqrt(2 * np.pi)).sum(axis=1)
        return np.asarray(
            (np.log(self.weights) - log_volume)[:, None] - np.vecdot(whitened, whitened) / 2
        )
