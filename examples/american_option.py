"""The price of an American put, as one complementarity problem for each step back in time.

The option is worth at least its payoff. Where it is worth more it obeys the Black-Scholes
equation, and where it is not, the holder exercises.
"""

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

import halfstep as hs

STRIKE, RATE, VOLATILITY, YEARS = 100.0, 0.05, 0.3, 1.0


def price_put(point_count=600, step_count=60):
    """Return the stock prices, the put's value at each, the times, and the exercise boundary."""
    k = np.arange(point_count)  # the value is zero from four times the strike
    stock_prices = k * (4 * STRIKE / point_count)
    diffusion, drift = (VOLATILITY * k) ** 2 / 2, RATE * k / 2
    generator = sparse.diags_array(
        [(diffusion - drift)[1:], -2 * diffusion - RATE, (diffusion + drift)[:-1]],
        offsets=[-1, 0, 1],
    )
    value = payoff = np.maximum(STRIKE - stock_prices, 0)
    # Small time steps near expiry, where the value is close to the nonsmooth payoff.
    time_to_expiry, boundary = YEARS * np.linspace(0, 1, step_count + 1) ** 2, [STRIKE]
    for half_step in np.diff(time_to_expiry) / 2:  # Crank-Nicolson
        operator = hs.Affine(
            sparse.eye_array(point_count) - half_step * generator,
            -value - half_step * generator @ value,
        )
        result = hs.solve(operator, value, domain=hs.Box(payoff))
        assert result.success, result.message
        value = result.x
        boundary.append(stock_prices[(value == payoff) & (payoff > 0)].max())
    return stock_prices, value, YEARS - time_to_expiry, np.array(boundary)


def main(output_path="american_option.png"):
    stock_prices, value, times, boundary = price_put()
    print(f"At the money the put is worth {np.interp(STRIKE, stock_prices, value):.3f}.")

    figure = Figure((10, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(stock_prices, value, label="Value today")
    left.plot(stock_prices, np.maximum(STRIKE - stock_prices, 0), "--", label="Payoff")
    left.set(xlim=(50, 170), ylim=(-1, 50), xlabel="Stock price", ylabel="Put")
    left.legend()
    right.fill_between(times, 60, boundary, alpha=0.3, label="Exercise")
    right.set(xlim=(0, YEARS), ylim=(60, 105), xlabel="Years from today", ylabel="Stock price")
    right.legend(loc="upper left")
    figure.savefig(output_path, dpi=150)
    return stock_prices, value


if __name__ == "__main__":
    main()
