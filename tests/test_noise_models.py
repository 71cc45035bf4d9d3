import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from structnoise_train.config import NoiseConfig
from structnoise_train.networks.noise import build_noise_model
from structnoise_train.networks.noise.whitening import Whitener

CONTEXTUAL = ["autoregressive", "gated"]
KINDS = [*CONTEXTUAL, "rows", "columns", "gaussian", "mixture", "histogram"]


def striped(count, side, seed=0):
    generator = torch.Generator().manual_seed(seed)
    white = torch.randn(count, 1, side, side, generator=generator)
    return 0.3 * white + torch.randn(count, 1, 1, side, generator=generator)


@pytest.fixture(scope="module")
def models():
    """Each kind, in float64, with a fitted linear part and random weights that are nowhere zero."""
    torch.manual_seed(0)
    made, darks = {}, striped(64, 24)
    for kind in KINDS:
        model = build_noise_model(NoiseConfig(kind, channels=8, components=1 if kind == "gaussian" else 3))
        model.prepare(darks, darks, np.random.default_rng(0))
        for parameter in () if model.closed_form else model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        made[kind] = model.double().requires_grad_(False)
    return made


def mixture(model, noise, shot=0.0):
    return model(noise, torch.ones_like(noise), torch.full_like(noise, shot))


def influence(model, row, column, side=20):
    """How much each pixel moves the distribution predicted for one."""
    noise = striped(1, side).double().requires_grad_()
    found = mixture(model, noise)
    (found.means + found.log_sds + found.log_weights)[0, :, row, column].sum().backward()
    return noise.grad[0, 0].abs()


@pytest.mark.parametrize("kind", CONTEXTUAL)
@given(row=st.integers(0, 19), column=st.integers(0, 19))
def test_no_pixel_sees_itself_or_what_follows(models, kind, row, column):
    assert influence(models[kind], row, column).flatten()[20 * row + column :].max() < 1e-12


@pytest.mark.parametrize("kind", ["rows", "columns"])
@given(line=st.integers(0, 19), place=st.integers(0, 19))
def test_a_line_model_sees_the_earlier_pixels_of_its_line_and_no_others(models, kind, line, place):
    seen = influence(models[kind], line, place) if kind == "rows" else influence(models[kind], place, line).T
    assert (seen[line, :place] > 1e-12).all()
    seen[line, :place] = 0
    assert seen.max() < 1e-12


@pytest.mark.parametrize("kind", CONTEXTUAL)
def test_there_is_no_blind_spot(models, kind):
    seen = influence(models[kind], 10, 10) > 1e-9
    assert seen[4:10, 7:14].all()
    assert seen[10, 2:10].all()


@pytest.mark.parametrize("kind", CONTEXTUAL)
def test_the_context_ends_at_the_slant_that_sampling_relies_on(models, kind):
    rows, columns = torch.nonzero(influence(models[kind], 20, 2, side=40) > 1e-12).T
    assert ((columns - 2) <= models[kind].slant * (20 - rows)).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shot", [0.0, 4.0])
def test_the_density_integrates_to_one_and_to_its_cdf(models, kind, shot):
    values = torch.linspace(-80, 80, 4001, dtype=torch.float64)
    noise = striped(1, 4).double().repeat(len(values), 1, 1, 1)
    noise[:, 0, 3, 2] = values
    found = mixture(models[kind], noise, shot)
    density = (-found.nll(noise)[:, 0, 3, 2]).exp()
    assert float(torch.trapezoid(density, values)) == pytest.approx(1, abs=1e-4)
    assert torch.allclose(
        torch.cumulative_trapezoid(density, values), found.cdf(noise)[1:, 0, 3, 2], atol=5e-3
    )


@pytest.mark.parametrize("kind", CONTEXTUAL)
def test_gradients_pass_through_the_context_of_a_frozen_model(models, kind):
    noise = striped(1, 5).double().requires_grad_()
    ones, zeros = torch.ones_like(noise), torch.zeros_like(noise)
    assert torch.autograd.gradcheck(lambda values: models[kind].nll(values, ones, zeros), noise)
    mixture(models[kind], noise).nll(noise)[0, 0, 3, 2].backward()
    assert noise.grad[0, 0, 2, 2].abs() > 1e-6


@pytest.mark.parametrize("kind", KINDS)
def test_each_drawn_pixel_follows_from_the_finished_frame(models, kind):
    """The wavefront gives what drawing pixel by pixel would."""
    shape = (1, 1, 18, 9)
    drawn = models[kind].sample(1, 18, 9, seed=3)
    generator = torch.Generator().manual_seed(3)
    uniform, normal = (draw(shape, generator=generator).double() for draw in (torch.rand, torch.randn))
    assert torch.allclose(mixture(models[kind], drawn).draw(uniform, normal), drawn, atol=1e-6)


def test_the_linear_part_whitens_stripes(models):
    darks = striped(16, 24, seed=1).double()
    assert float(models["autoregressive"].whitener(darks)[..., 8:, :].std()) < 0.36


@given(height=st.integers(1, 70), width=st.integers(1, 70), transpose=st.booleans())
def test_the_exported_filter_is_the_trained_one(models, height, width, transpose):
    whitener = Whitener().double()
    whitener.kernel[models["autoregressive"].whitener.kernel != 0] = 0.1
    whitener.kernel[1:, 3] = torch.linspace(0.3, 0.1, 48)
    whitener.kernel[0, 4:] = torch.linspace(-0.2, 0.2, 48)
    planes = torch.from_numpy(np.random.default_rng(0).normal(size=(1, 1, height, width)))
    assert torch.allclose(whitener(planes, transpose), whitener.by_convolution(planes, transpose), atol=1e-10)
