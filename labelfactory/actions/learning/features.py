"""Landmarks become a network's input: each hand's place, size and speed, and its shape apart from those."""

import numpy as np
import torch
from torch import nn

from labelfactory.actions.windows import Joints
from labelfactory.core.arrays import Array

_JOINTS: dict[Joints, list[int]] = {"all": list(range(1, 21)), "thumb-index": list(range(1, 9))}
# The distances between these do not change as the hand turns, which a small network is slow to learn by itself.
_MEASURED: dict[Joints, list[int]] = {"all": [0, 2, 4, 5, 6, 8, 9, 10, 12, 16, 17, 20], "thumb-index": list(range(9))}
_KNUCKLES = [5, 9, 13, 17]
# Before the joints: presence, place (2), size, and speed (2).
_OF_WHOLE_HAND, _SPEED = 6, slice(4, 6)
_MAX_DEVIATIONS = 6
# In training, as standard deviations: radians, log of size, hand sizes of shift, and hand sizes of jitter.
_TURN, _STRETCH, _SHIFT, _JITTER = 0.1, 0.05, 0.2, 0.01


class Features(nn.Module):
    """Takes (windows, frames + 1, hands, 21, 3), and gives (windows, frames, channels): 0 where a hand is absent."""

    def __init__(self, hands: int, joints: Joints) -> None:
        super().__init__()
        self._joints, self._measured = _JOINTS[joints], _MEASURED[joints]
        self._pairs = np.flatnonzero(np.tri(len(self._measured), k=-1)).tolist()
        each = _OF_WHOLE_HAND + 3 * len(self._joints) + len(self._pairs)
        self.channels, self.motion_channels = hands * each, hands * (each + 4)
        self.pose_dropout = 0.0
        self.mean, self.spread = (nn.Buffer(torch.full((hands, each), value)) for value in (0.0, 1.0))

    def fit(self, windows: torch.Tensor) -> None:
        """Each channel is brought to one scale. A hand that is hardly ever there takes the other's."""
        raw = self._raw(windows).flatten(0, 1)
        for hand in range(len(self.mean)):
            own = raw[:, hand][raw[:, hand, 0] > 0]
            if len(own := own if len(own) >= 100 else raw[raw[..., 0] > 0]) > 1:
                self.mean[hand, 1:], self.spread[hand, 1:] = own.mean(dim=0)[1:], own.std(dim=0)[1:].clamp(min=1e-3)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        raw = self._raw(windows)
        values = ((raw - self.mean) / self.spread).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return (values * raw[..., :1]).flatten(2)

    def with_pose_dropout(self, values: torch.Tensor) -> torch.Tensor:
        """In training, some of a window's pose is hidden. In few examples, it tells people apart more than actions."""
        if not self.training:
            return values
        by_hand = torch.unflatten(values, 2, self.mean.shape)
        kept = nn.functional.dropout(torch.ones_like(by_hand[:, :1]), self.pose_dropout)
        kept[..., :_OF_WHOLE_HAND] = 1
        return (by_hand * kept).flatten(2)

    def motion(self, values: torch.Tensor) -> torch.Tensor:
        """Each channel's change, and then each hand's speed and how busy its fingers are. Hidden values give none."""
        earlier = torch.cat([values[:, :1], values[:, :-1]], dim=1)
        changes = (3 * (values - earlier)).tanh() * (values * earlier != 0)
        speed = torch.unflatten(values, 2, self.mean.shape)[..., _SPEED]
        busy = torch.unflatten(changes, 2, self.mean.shape).abs().mean(dim=3, keepdim=True)
        # These few are amplified, or the many others would drown them.
        amplified = torch.cat([6 * speed, 9 * speed.norm(dim=3, keepdim=True), 30 * busy], dim=3)
        return torch.cat([changes, amplified.flatten(2)], dim=2)

    def _raw(self, windows: torch.Tensor) -> torch.Tensor:
        relative, place = windows - windows[..., :1, :], windows[..., [0, *_KNUCKLES], :2].mean(dim=-2)
        size = relative[..., _KNUCKLES, :].norm(dim=-1).mean(dim=-1, keepdim=True).clamp(min=1e-6)
        measured = relative[..., self._measured, :]
        distances = torch.cdist(measured, measured).flatten(-2)[..., self._pairs]
        shape = torch.cat([relative[..., self._joints, :].flatten(-2), distances], dim=-1) / size
        # A jump, as when a hand is found again, would otherwise drown every real speed.
        speed = torch.asinh(10 * place.diff(dim=1) / size[:, 1:])
        present = size.isfinite().float()
        return torch.cat([present[:, 1:], place[:, 1:], size.log()[:, 1:], speed, shape[:, 1:]], dim=-1).nan_to_num(0)


def pose_features(points: Array) -> Array:
    """For (frames + 1, hands, 21, 3), return (frames, channels) of pose and motion, unscaled. NaN where absent."""
    raw = Features(points.shape[1], "all")._raw(torch.from_numpy(points.astype(np.float32))[None])[0].numpy()
    present, speed = raw[..., :1].copy(), np.linalg.norm(raw[..., _SPEED], axis=2, keepdims=True)
    raw[present[..., 0] == 0] = np.nan
    changes = np.diff(raw[..., _OF_WHOLE_HAND:], axis=0, prepend=raw[:1, :, _OF_WHOLE_HAND:])
    busy = np.log(np.abs(changes).mean(axis=2, keepdims=True) + 0.01)
    # These few are repeated, or the many others would drown them.
    amplified = np.tile(np.concatenate([present, raw[..., _SPEED], np.where(present, speed, np.nan), busy], axis=2), 6)
    return np.concatenate([amplified, raw[..., 1:]], axis=2).reshape(len(raw), -1)


def places_and_shapes(described: Array) -> tuple[Array, Array]:
    """From `pose_features`, by frame and hand: its place and size, and its joints with the distances between them."""
    rest = Features(1, "all").channels - 1
    hands = described.reshape(len(described), -1, 5 * 6 + rest)[..., -rest:]
    return hands[..., :3], hands[..., _OF_WHOLE_HAND - 1 :]


def augmented(windows: Array, random: np.random.Generator) -> Array:
    """As another person at another seat might have done it. Nothing is mirrored, since a side can be the action."""
    count, wrists = len(windows), windows[..., :1, :]
    angle = random.normal(0, _TURN, count)
    turn = np.tile(np.eye(3, dtype=np.float32), (count, 1, 1))
    turn[:, :2, :2] = np.stack([np.cos(angle), np.sin(angle), -np.sin(angle), np.cos(angle)], axis=1).reshape(-1, 2, 2)
    turn *= np.exp(random.normal(0, _STRETCH, (count, 1, 3))).astype(np.float32)
    shapes = ((windows - wrists).reshape(count, -1, 3) @ turn).reshape(windows.shape)
    sizes = np.linalg.norm(shapes[..., 9:10, :], axis=-1, keepdims=True)
    usual = np.nan_to_num(sizes).sum() / max(1, np.isfinite(sizes).sum())
    shift = _SHIFT * usual * random.standard_normal((count, 1, 1, 1, 3), np.float32)
    # The same for the whole window, so that it is another hand and not a trembling one.
    build = _JITTER * sizes * random.standard_normal((count, 1, *windows.shape[2:]), np.float32)
    return np.asarray(wrists + shift + shapes + build, np.float32)
